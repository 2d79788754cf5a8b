# Five topics of short texts, as token ids.
data: {dataset: own, root: data/backdoors/words.npz, clients: 10, proxy: 256, inputs: raw}
model: {network: lstm, optimizer: adam, lr: 0.01}
trainer: {max_epochs: 40}
