# `make repair`: `fltom+repair` beside `oracle`. Repair was developed on the warp, SIG, DBA, BadNets and a trigger word.
grid:
  - &reference
    config: cifar10-small.yaml
    seed_everything: [701, 702, 703]
    trainer.check_val_every_n_epoch: 100
    trainer.logger: false
    trainer.enable_checkpointing: false
    schedule.start: 1
    defense: fltom+repair
    attack:
      - none
      - badnets
      - blended
      - dba
      - sig
      - &warp {name: warp, strength: 8}
      - &edge {name: edge-case, images: data/backdoors/airplanes.npz, target: 9}
      - neurotoxin
      - a3fl
      - cerberus
      - 3dfed
      - hidden-backdoor
  # `oracle` averages the same clients whatever they send, so one run scores all six fixed triggers.
  - &oracle
    <<: *reference
    defense: oracle
    attack: [&fixed {name: fltom.attacks.Mixed, attacks: [badnets, blended, dba, sig, *warp, *edge]}, a3fl, cerberus]
  - {<<: *reference, defense: fedavg, attack: none}
  - {<<: *reference, config: benchmarks/beliefs/batchnorm.yaml, attack: [badnets, dba, sig, 3dfed], defense: [fltom+repair, fedgame]}
  - {<<: *oracle, config: benchmarks/beliefs/batchnorm.yaml, attack: *fixed}
  - &other {<<: *reference, defense: [fltom+repair, oracle], config: benchmarks/backdoors/sampled.yaml, attack: badnets}
  - {<<: *other, config: benchmarks/backdoors/words.yaml, attack: trigger-word, data.proxy: 1200}
  - {<<: *other, config: hospitals.yaml, attack: trigger-value}
  - {<<: *other, config: cifar10-small.yaml, attack: patient-backdoor}
  # The frozen body hardly shows a small patch.
  - &tuned {<<: *other, config: benchmarks/repair/tuned.yaml, attack: {name: badnets, size: 12, boost: 3}}
  # Do these attacks work? `make backdoor-checks` shows it of the others.
  - &undefended {<<: *tuned, defense: fedavg, seed_everything: 701}
  - {<<: *undefended, config: cifar10-small.yaml, attack: patient-backdoor}
  - {<<: *undefended, config: hospitals.yaml, attack: trigger-value}
  - {<<: *undefended, config: benchmarks/backdoors/words.yaml, attack: trigger-word, data.proxy: 1200}
