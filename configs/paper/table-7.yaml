# `fltom sweep`: Table 7, two intentions against five.
config: paper/cifar10.yaml
grid:
  seed_everything: [101, 102, 103]
  trainer.check_val_every_n_epoch: 10
  attack: [rnp, lie, ms, rnb]
  defense: [{name: fltom, reasoner: zero-shot-binary}, fltom]
