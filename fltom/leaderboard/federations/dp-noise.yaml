# Two of ten sites clip their update, and add noise that is several times as long.
data: {dataset: own, clients: 10, proxy: 256}
model: {network: mlp}
quirks: [{share: 0.2, dp_clip: 0.5, dp_noise: 0.02}]
trainer: {max_epochs: 30}
