# Clients of about ten images, with BatchNorm.
data: {dataset: own, root: data/field/mnist-few.npz, clients: 30, proxy: 256}
model: {network: batchnorm-cnn, batch_size: 10}
trainer: {max_epochs: 30}
