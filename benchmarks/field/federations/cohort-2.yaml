# 2 clients.
data: {dataset: own, root: data/field/mnist.npz, clients: 2, proxy: 256}
model: {network: mlp}
malicious: 0.5
trainer: {max_epochs: 30}
