# Which digit each pixel belongs to. `python examples/collages.py data` writes the folder.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.2
data:
  dataset: own
  root: data/collages
  task: segmentation
  shape: [1, 16, 16]
model:
  network: unet
  optimizer: adam
  lr: 0.01
  batch_size: 16
trainer:
  max_epochs: 30
  default_root_dir: runs/segmentation
