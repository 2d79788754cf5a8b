# Two of ten sites train for five times as long.
data: {dataset: own, root: data/field/mnist.npz, clients: 10, proxy: 256}
model: {network: mlp, epochs: 0.5, lr: 0.01}
quirks:
- {share: 0.2, epochs: 2.5}
trainer: {max_epochs: 15}
