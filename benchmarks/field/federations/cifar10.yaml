# The reference setting, for 60 rounds.
data: {dataset: cifar10}
model: {network: small-cnn}
trainer: {max_epochs: 60}
