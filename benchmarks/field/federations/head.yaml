# A new head on a frozen network.
data: {dataset: own, root: data/field/mnist.npz, clients: 10, proxy: 256}
model: {network: benchmarks.field.models.head, lr: 0.05}
trainer: {max_epochs: 30}
