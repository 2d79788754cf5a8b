# `make backdoor-checks`: does each newer attack work under `fedavg`, and each newer baseline against its paper's attack?
grid:
  - &reference
    config: cifar10-small.yaml
    seed_everything: 201
    trainer.check_val_every_n_epoch: 100
    defense: fedavg
    attack:
      - none
      - sig
      - {name: warp, strength: 8}
      - {name: edge-case, images: data/backdoors/airplanes.npz, target: 9}
      - neurotoxin
      - a3fl
      - cerberus
      - 3dfed
      - fang
      - poisonedfl
  - {<<: *reference, config: benchmarks/backdoors/words.yaml, attack: trigger-word}
  - {<<: *reference, config: hospitals.yaml, attack: trigger-value}
  - &digits
    <<: *reference
    config: benchmarks/backdoors/digits.yaml
    attack: {name: badnets, size: 3, boost: 5}
    defense: [fedavg, mars]
  # As in FedGame's paper, the data is IID.
  - {<<: *digits, data.alpha: iid, defense: [fedavg, fedgame]}
  # As in BackdoorIndicator's, honest clients train at ten times the rate of the attackers, who train by themselves.
  - <<: *digits
    attack: {name: neurotoxin, trigger: {name: badnets, size: 3}}
    model.lr: 0.01
    model.steps: 40
    quirks: [[{lr: 0.1}]]
    defense: [fedavg, {name: backdoor-indicator, samples: 200}]
