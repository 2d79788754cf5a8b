# `fltom fit`: the supplement's A.2.2, which gives Adam, Smooth L1, the 3:1 split and ten rounds of history.
seed_everything: 0
model:
  classes: 5
  loss: smooth-l1
  lr: 0.004  # guess
data:
  corpus: corpus-paper
  batch_size: 8  # guess
trainer:
  devices: auto  # the paper's machine has 8 GPUs
  max_epochs: 30  # guess
  gradient_clip_val: 1.0  # guess
  log_every_n_steps: 10
  default_root_dir: runs/paper/pretrain
