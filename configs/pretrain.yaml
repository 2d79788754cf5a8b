# `fltom fit`: the recipe of `fltom weights`. It serves a CPU, one GPU and 8 GPUs alike.
seed_everything: 0
model:
  classes: 5
  width: 96
  optimizer: muon
  lr: 0.006
  attacker_weight: 0.8
  undetectable: 0.04
data:
  corpus: corpus
  held_out_every: 10
  batch_size: 32  # windows in one step over all devices together, not per device
trainer:
  devices: auto  # every GPU, under DDP when there are several
  max_epochs: 24
  gradient_clip_val: 1.0
  log_every_n_steps: 10
  default_root_dir: runs/pretrain
