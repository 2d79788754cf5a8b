# `fltom fit`: adapt the shipped reasoner to the runs that `fltom collect --federations` took.
seed_everything: 0
model:
  weights: zero-shot
  lr: 0.0005
  attacker_weight: 1.0
data:
  batch_size: 8
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
  default_root_dir: runs/finetune
