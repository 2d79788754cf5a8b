# 4 clients.
data: {dataset: own, root: data/field/mnist.npz, clients: 4, proxy: 256}
model: {network: mlp}
malicious: 0.25
trainer: {max_epochs: 30}
