# The reference setting, with half of its clients and 30 rounds.
data: {dataset: cifar10, clients: 15}
model: {network: small-cnn}
trainer: {max_epochs: 30}
