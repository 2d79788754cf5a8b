# `fltom sweep`: Table 6, the proxy. Its noise and its other data set are our guesses.
config: cifar10-small.yaml
grid:
  - &base
    seed_everything: 701
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 10
    attack: [rnp, rnb]
    defense: fltom
  - {<<: *base, data.proxy: [300, 4800]}
  - {<<: *base, data.proxy_noise: 0.1}
  - {<<: *base, data.proxy_dataset: fashion-mnist}
  - {<<: *base, data.proxy: [300, 4800], attack: rnp, defense: oracle}  # the size of the proxy changes the partition
