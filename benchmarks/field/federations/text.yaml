# Five topics of short texts, as TF-IDF.
data: {dataset: own, root: data/field/fortunes.npz, clients: 10, proxy: 256, inputs: raw}
model: {network: linear, optimizer: adam, lr: 0.02}
trainer: {max_epochs: 30}
