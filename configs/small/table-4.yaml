# `fltom sweep`: Table 4, backdoors.
config: cifar10-small.yaml
grid:
  seed_everything: 701
  trainer.max_epochs: 60
  trainer.check_val_every_n_epoch: 10
  attack: [badnets, blended, dba]
  defense: [fedavg, random-init, rlr, {name: fltom, reasoner: zero-shot-binary}, oracle]
