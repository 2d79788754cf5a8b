# The reference setting, in which each of three honest sites has a very different camera.
data: {dataset: cifar10, clients: 30, alpha: 0.5, proxy: 1200}
quirks: [{share: 0.1, input_shift: 1.0}]
trainer: {max_epochs: 40}
