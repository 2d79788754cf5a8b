# `make rounds`: other ways to run a round; two camps; and a proxy that is not of the clients' data.
grid:
  - &sites
    seed_everything: [701, 702, 703]
    trainer.check_val_every_n_epoch: 100
    trainer.logger: false
    trainer.enable_checkpointing: false
    defense: [fedavg, oracle, fltom]
    attack: [none, ls]
    config: benchmarks/rounds/sites.yaml
    quirks: [[{share: 0.5, late: 8}]]
  - {<<: *sites, quirks: [[]], model.scaffold: true}
  - {<<: *sites, quirks: [[]], model.personal: [[batchnorm], [head]]}
  - {<<: *sites, quirks: [[]], config: benchmarks/field/federations/cifar10.yaml, attack: ls, malicious: [0.4, 0.5, 0.6]}
  - {<<: *sites, quirks: [[]], config: benchmarks/field/federations/cohort-2.yaml}
  - &foreign
    <<: *sites
    quirks: [[]]
    config:
      - benchmarks/rounds/sites.yaml
      - benchmarks/field/federations/sizes.yaml
      - benchmarks/field/federations/good-model.yaml
      - benchmarks/field/federations/lora.yaml
    data.proxy_root: [data/rounds/noise-mnist.npz, data/nwpu-voc/JPEGImages]
  - {<<: *foreign, config: hospitals.yaml, data.proxy_root: data/rounds/noise-hospitals.npz}
exclude:
  - {attack: none, defense: oracle}  # it is `fedavg`
