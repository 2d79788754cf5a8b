# What `make beliefs` plays beside the rows of `make field`. Each key holds grids, as a sweep file has them.
alone:  # the reference setting, from beliefs alone
  config: benchmarks/field/federations/cifar10.yaml
  attack: [rnp, ls, lre, sign-flip, ipm, lie, {name: lie, noise: 0.5}, ms]
  trainer.check_val_every_n_epoch: 100
quiet:  # with the weights
  - {config: benchmarks/beliefs/one-in-thirty.yaml, attack: ls}
  - {config: benchmarks/beliefs/visdrone.yaml, attack: ls}
  - {config: benchmarks/beliefs/batchnorm.yaml, attack: sig}
