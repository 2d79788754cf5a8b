# Ten sites train a model with BatchNorm on MNIST.
data: {dataset: own, root: data/field/mnist.npz, clients: 10, proxy: 256}
model: {network: batchnorm-cnn}
trainer: {max_epochs: 30}
