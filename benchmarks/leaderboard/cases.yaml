# `make leaderboard`: the cases that every defense plays. They are small ones of `make field` and `make backdoors`.
grid:
  - &case
    trainer.check_val_every_n_epoch: 100
    trainer.logger: false
    trainer.enable_checkpointing: false
    config: benchmarks/leaderboard/digits.yaml
    attack: [none, {name: lie, noise: 0.5}, fang, poisonedfl, badnets, dba, sig, neurotoxin, 3dfed, hidden-backdoor]
  - {<<: *case, attack: ls, malicious: [0.4, 0.6]}
  - <<: *case
    config:
      - benchmarks/field/federations/sizes-skewed.yaml
      - benchmarks/field/federations/sampled.yaml
      - benchmarks/field/federations/dp-noise.yaml
      - benchmarks/field/federations/lora.yaml
      - benchmarks/field/federations/text.yaml
    attack: [none, ls]
  - {<<: *case, config: benchmarks/field/federations/fedadam.yaml, attack: [none, sign-flip]}
  - {<<: *case, config: benchmarks/field/federations/regression.yaml, attack: [none, bias]}
  - {<<: *case, config: hospitals.yaml, attack: [none, ls, trigger-value]}
