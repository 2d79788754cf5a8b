# LoRA and a new head on a frozen network.
data: {dataset: own, root: data/field/mnist.npz, clients: 10, proxy: 256}
model: {network: benchmarks.field.models.lora, optimizer: adam, lr: 0.005}
trainer: {max_epochs: 30}
