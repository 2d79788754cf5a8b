# The next character of Shakespeare's plays: each of the 36 speakers with 300 samples or more is a client.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.2
data:
  dataset: own
  root: data/shakespeare/input.txt
  sequence_length: 32
  min_samples: 300
  clients_per_round: 10
model:
  network: lstm
  lr: 0.8
  clip_norm: 1
  batch_size: 16
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 5
  default_root_dir: runs/shakespeare
