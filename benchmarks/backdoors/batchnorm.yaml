# `make backdoors`: FLToM beside the defenses against backdoors, on a model with BatchNorm.
config: cifar10-small.yaml
grid:
  seed_everything: 201
  model.network: batchnorm-cnn
  trainer.max_epochs: 40
  trainer.check_val_every_n_epoch: 100
  attack: [badnets, dba, sig, 3dfed]
  defense: [fedavg, oracle, fltom, mars, {name: backdoor-indicator, samples: 200}, fedgame, flame, alignins]
