# `fltom sweep`: Table 7, two intentions against five.
config: cifar10-small.yaml
grid:
  seed_everything: 701
  trainer.max_epochs: 60
  trainer.check_val_every_n_epoch: 10
  attack: [rnp, lie, ms, rnb]
  defense: [{name: fltom, reasoner: zero-shot-binary}, fltom]
