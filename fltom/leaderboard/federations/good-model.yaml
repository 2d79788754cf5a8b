# A model that is already good, and clients who train hard: what the papers on backdoors assume.
data: {dataset: own, clients: 10, proxy: 256}
model: {network: batchnorm-cnn, head_start: 600, lr: 0.05, steps: 15}
trainer: {max_epochs: 10}
