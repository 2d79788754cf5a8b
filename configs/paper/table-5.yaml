# `fltom sweep`: Table 5, a ViT.
config: paper/cifar10-vit.yaml
grid:
  seed_everything: [101, 102, 103]
  trainer.check_val_every_n_epoch: 10
  attack: [none, rnp, ls, lie]
  defense: [fedavg, fltom, oracle]
exclude:
  - {attack: [none, lie, ls], defense: oracle}  # it averages the same clients under every attack
