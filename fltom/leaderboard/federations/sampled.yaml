# 10 of 200 clients a round.
data: {dataset: own, clients: 200, proxy: 256, clients_per_round: 10}
model: {network: mlp}
trainer: {max_epochs: 60}
