# Twenty clients and a model with BatchNorm, which every defense can work on.
data: {dataset: own, clients: 20, proxy: 256}
model: {network: batchnorm-cnn}
trainer: {max_epochs: 20}
