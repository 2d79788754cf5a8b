# Fifteen clients go on from a model that is already good.
data: {dataset: own, root: data/field/mnist.npz, clients: 15, proxy: 256}
model: {network: small-cnn, head_start: 600}
trainer: {max_epochs: 30}
