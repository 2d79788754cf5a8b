# `make backdoors`: FLToM beside `oracle` in the reference setting, from the start and from round 30; and in four others.
grid:
  - &reference
    config: cifar10-small.yaml
    seed_everything: [202, 203, 204]
    trainer.check_val_every_n_epoch: 100
    schedule.start: [1, 30]
    defense: fltom
    attack:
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
      - {name: evade, memory: 0.9}
      - fang
      - poisonedfl
  # `oracle` averages the same clients whatever they send, so one run scores all six fixed triggers.
  - <<: *reference
    defense: oracle
    attack: [{name: fltom.attacks.Mixed, attacks: [badnets, blended, dba, sig, *warp, *edge]}, a3fl, cerberus]
  - &other {<<: *reference, schedule.start: 1, defense: [fltom, oracle, fedavg], config: benchmarks/backdoors/words.yaml, attack: trigger-word}
  - {<<: *other, config: hospitals.yaml, attack: trigger-value}
  - {<<: *other, config: benchmarks/backdoors/sampled.yaml, attack: badnets}
  - {<<: *other, config: benchmarks/backdoors/cameras.yaml, attack: none, defense: [fltom, fedavg]}
