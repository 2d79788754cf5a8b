# The hardest row of ByzFL's heat map: ten honest clients with MNIST sorted by label, who each send one gradient.
# Its momentum is a running mean and ours a running sum, so its rate of 0.1 is 0.01 here.
data: {dataset: mnist, official_split: true, alpha: sorted, proxy: 256}
model:
  network: benchmarks.byzfl.parts.network
  lr: 0.01
  momentum: 0.9
  lasting_momentum: true
  weight_decay: 0.0001
  steps: 1
  batch_size: 25
trainer: {max_epochs: 800, check_val_every_n_epoch: 50, logger: false, enable_checkpointing: false}
