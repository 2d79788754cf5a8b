# The reference setting with 100 clients, of whom ten take part in a round.
data: {dataset: cifar10, clients: 100, clients_per_round: 10, alpha: 0.5, proxy: 1200}
trainer: {max_epochs: 100}
