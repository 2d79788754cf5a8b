# The development federations. Each has flags of `fltom federate` beside `base.yaml`, and its attacks by a title.
# Each is also played clean. A fifth of the clients attack, unless a case says otherwise.
crowd:  # like the reference setting
  flags: {data.clients: 30, model.network: small-cnn, model.batch_size: 16, trainer.max_epochs: 15}
  attacks:
    random parameters: {attack: rnp}
    label shift: {attack: ls}
    random labels: {attack: lre}
    sign flip: {attack: sign-flip}
    IPM: {attack: ipm}
    LIE: {attack: lie}
    noisy LIE: {attack: lie, attack.noise: 1}
    Min-Sum: {attack: ms}
    one label shifter: {attack: ls, malicious: 0.03}
    one backdoor: {attack: badnets, attack.size: 3, attack.boost: 2, malicious: 0.03}
ten:
  flags: {}
  attacks:
    one sends mild noise: {attack: gaussian, attack.std: 0.1, malicious: 0.1}
    forged claims: {attack: mib}
    one permutes its units: {attack: fltom.attacks.unseen.Reparametrise, attack.way: permute, attack.size: 1, malicious: 0.1}
good-model:
  flags: {data.clients: 15, model.head_start: 600}
  attacks:
    renamed class: {attack: rename, attack.source: 7, attack.target: 1}
deep:
  flags: {model.network: benchmarks.suite.models.deep, model.lr: 0.01, model.batch_size: 16, trainer.max_epochs: 12}
  attacks:
    label shift: {attack: ls}
batchnorm:
  flags: {data.clients: 15, model.network: batchnorm-cnn, model.batch_size: 16}
  attacks:
    SIG: {attack: sig, attack.frequency: 4, attack.amplitude: 0.15}
scanners:  # six sites with their own scanners tune a head
  flags: {data.clients: 6, data.alpha: iid, model.network: benchmarks.suite.models.frozen_body, quirks: [{input_shift: 1.5}]}
  attacks:
    label shift: {attack: ls}
sizes:
  flags: {model.epochs: 1, model.lr: 0.01, quirks: [{size_spread: 1.5}], trainer.max_epochs: 12}
  attacks:
    label shift: {attack: ls}
optimizers:
  flags: {data.clients: 12, quirks: [{share: 0.33, optimizer: adam, lr: 0.01}]}
  attacks: {}
sampled:
  flags: {data.clients: 100, data.clients_per_round: 10, trainer.max_epochs: 40}
  attacks:
    sign flip: {attack: sign-flip}
one-class:  # each site has one class, and sends a single gradient
  flags: {data.alpha: sorted, model.steps: 1, model.momentum: 0, model.lr: 0.2, trainer.max_epochs: 60}
  attacks:
    sign flip: {attack: sign-flip}
four:
  flags: {data.clients: 4, malicious: 0.25}
  attacks:
    label shift: {attack: ls}
clinics:
  flags: {data.root: data/suite/clinics.npz, data.clients: 4, data.proxy: 64, malicious: 0.25, model.epochs: 1,
          model.lr: 0.02, model.batch_size: 16}
  attacks:
    label shift: {attack: ls}
    update times -1: {attack: sign-flip}
    update times -10: {attack: scale}
    update times 10: {attack: scale, attack.factor: 10}
alone:
  flags: {data.clients: 1, malicious: 1, model.head_start: 300}
  attacks:
    mild noise: {attack: gaussian, attack.std: 0.03}
levels:
  flags: {data.root: data/suite/levels.npz, data.task: regression, data.clients: 30, model.lr: 0.01}
  attacks:
    bias of two deviations: {attack: bias, attack.size: 2}
overshooting:  # the same sites under FedAdam, where a wrong drop is costly
  flags: {data.root: data/suite/levels.npz, data.task: regression, data.clients: 30, model.lr: 0.05, model.momentum: 0,
          model.steps: 2, server.optimizer: fedadam, trainer.max_epochs: 40}
  attacks:
    bias: {attack: bias}
detector:  # from nothing, so its score stays low and the verdicts count
  flags: {data.dataset: detection, data.root: data/suite/scenes, data.clients: 6, data.proxy: 48, data.alpha: 3.0,
          data.tiles.size: 64, malicious: 0.33, model.network: yolov5n, model.optimizer: adam, model.lr: 0.002,
          model.batch_size: 8, trainer.max_epochs: 6}
  attacks:
    label shift: {attack: ls}
