# Ten sites of about 40 to 4,000 images, one epoch each.
data: {dataset: own, root: data/field/mnist-sites.npz, proxy: 256}
model: {network: mlp, epochs: 1, lr: 0.01}
trainer: {max_epochs: 15}
