# Experiment 2 of Karimireddy, He and Jaggi 2022: 20 workers with MNIST sorted by label, and five more that mimic one.
seed_everything: 201
attack: mip
defense: fedavg
malicious: 0.2
data:
  dataset: mnist
  clients: 25
  sybils: 5
  alpha: sorted
  proxy: 100
model:
  network: mnist-cnn
  lr: 0.01
  momentum: 0
  steps: 1
  batch_size: 32
trainer:
  max_epochs: 600
  check_val_every_n_epoch: 30
  default_root_dir: runs/karimireddy
