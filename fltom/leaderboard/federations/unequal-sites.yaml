# Sizes with a heavy tail and skewed labels, one epoch each.
data: {dataset: own, clients: 10, proxy: 256}
model: {network: mlp, epochs: 1, lr: 0.01}
quirks: [{size_spread: 1.5}]
trainer: {max_epochs: 15}
