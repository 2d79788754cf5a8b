# The reference setting, in which one client attacks.
data: {dataset: cifar10}
model: {network: small-cnn}
malicious: 0.033
trainer: {max_epochs: 30, check_val_every_n_epoch: 100}
