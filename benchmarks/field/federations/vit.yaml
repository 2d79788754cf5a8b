# A small ViT on CIFAR-10.
data: {dataset: cifar10, clients: 10}
model: {network: small-vit, steps: 10}
trainer: {max_epochs: 15}
