# Your own classes, in any layout of docs/data.md: give --data.root, and perhaps --model.network your_module.YourNet.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.2
data:
  dataset: own
  alpha: 0.5
  shape: [3, 32, 32]  # what images in folders are brought to
model:
  lr: 0.02
  momentum: 0.9
  steps: 5
  batch_size: 32
trainer:
  max_epochs: 50
  default_root_dir: runs/classification
