# ResNet-18 on CIFAR-10.
data: {dataset: cifar10, clients: 10}
model: {network: resnet18, lr: 0.01}
trainer: {max_epochs: 15}
