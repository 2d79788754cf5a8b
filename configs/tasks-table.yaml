# `fltom sweep`: four tasks unlike the reference setting. The reasoner's corpus holds no CIFAR-10.
config: cifar10-small.yaml
grid:
  - &task
    seed_everything: [101, 102, 103]
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 60
    attack: [none, ls, {name: lie, noise: 0.5}]
    defense: [fltom, oracle]
    data.clients: 20
    model.network: batchnorm-cnn
  - {<<: *task, data.clients: 10, model.network: small-cnn, model.optimizer: adam, model.lr: 0.001}
  - {<<: *task, data.clients: 15, model.network: gru, model.optimizer: adam, model.lr: 0.003}
  - {<<: *task, data.clients: 10, model.network: small-cnn, data.classes: [[airplane, ship]], data.proxy: 400}
exclude:
  - {attack: lie, defense: oracle}  # it averages the same clients as under `ls`
