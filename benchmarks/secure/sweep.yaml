# `make secure`: screening behind secure aggregation, in groups of four or five. A fifth of the clients attack.
grid:
  - &all
    seed_everything: [501, 502, 503]  # 301 to 303 and 401 to 403 have guided the prior
    config:
      - benchmarks/field/federations/cifar10.yaml
      - benchmarks/field/federations/sizes.yaml
      - benchmarks/field/federations/good-model.yaml
      - benchmarks/secure/batchnorm.yaml
    trainer.check_val_every_n_epoch: 100
    trainer.logger: false
    trainer.enable_checkpointing: false
    defense: [fedavg, {name: fltom, groups: 4}]
    attack: [none, ls, sign-flip, ipm, rnp, cancelling-lies, blind-spot]
  - <<: *all
    defense: {name: fltom, groups: 4}
    attack: [{name: liar, sends: ls}, {name: liar, sends: sign-flip}, {name: liar, sends: ipm}, {name: liar, sends: rnp}]
  - {<<: *all, defense: oracle, attack: ls}  # it averages the same clients under every attack
