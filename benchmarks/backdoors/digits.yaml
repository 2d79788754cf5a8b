# A model with BatchNorm that is already good, as in the baselines' papers; and clients who train for longer.
data: {dataset: own, root: data/field/mnist.npz, clients: 10, proxy: 256, alpha: 0.9}
model: {network: batchnorm-cnn, head_start: 600, steps: 20}
schedule: {start: 4}
trainer: {max_epochs: 15}
