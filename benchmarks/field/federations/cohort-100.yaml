# 100 clients.
data: {dataset: own, root: data/field/mnist.npz, clients: 100, proxy: 256}
model: {network: mlp}
trainer: {max_epochs: 30}
