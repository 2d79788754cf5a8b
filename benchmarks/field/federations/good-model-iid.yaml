# As `good-model`, but every client holds every class, so every attacker has something to rename.
data: {dataset: own, root: data/field/mnist.npz, clients: 15, proxy: 256, alpha: iid}
model: {network: small-cnn, head_start: 600}
trainer: {max_epochs: 30}
