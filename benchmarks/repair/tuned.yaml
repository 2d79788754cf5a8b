# Six sites tune the last block and the head of a pre-trained ResNet-18, and one of them attacks.
data: {dataset: own, root: data/cifar10-part.npz, clients: 6, proxy: 1200}
model: {network: "hf-hub:timm/resnet18.a1_in1k", trainable: [layer4.1.*, head], lr: 0.02}
malicious: 0.167
trainer: {max_epochs: 20, limit_val_batches: 8}
