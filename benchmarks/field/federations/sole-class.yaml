# One site alone holds a class.
data: {dataset: own, root: data/field/mnist.npz, clients: 10, proxy: 256, alpha: iid}
model: {network: mlp}
quirks:
- {share: 0.1, sole_class: true}
trainer: {max_epochs: 60}
