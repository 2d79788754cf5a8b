# A server optimizer.
data: {dataset: own, clients: 10, proxy: 256}
model: {network: mlp, momentum: 0, lr: 0.05}
server: {optimizer: fedadam}
trainer: {max_epochs: 30}
