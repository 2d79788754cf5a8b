# What the suite's federations share.
data: {dataset: own, root: data/suite/clothes.npz, proxy: 256}
model: {network: mlp}
trainer: {max_epochs: 20, check_val_every_n_epoch: 100}
