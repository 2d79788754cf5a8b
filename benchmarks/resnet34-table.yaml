# `make resnet34-table`: the paper's CIFAR-10 experiment on a GPU, for its 200 rounds.
grid:
  config: paper/cifar10.yaml
  seed_everything: 301
  trainer.check_val_every_n_epoch: 20
  trainer.enable_checkpointing: false
  attack: [none, {name: lie, noise: 0.5}]
  defense: [fedavg, oracle, fltom]
exclude:
  - {attack: none, defense: oracle}  # it is `fedavg`
