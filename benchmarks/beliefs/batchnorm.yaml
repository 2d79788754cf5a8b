# The reference setting with BatchNorm.
data: {dataset: cifar10}
model: {network: batchnorm-cnn}
trainer: {max_epochs: 40, check_val_every_n_epoch: 100}
