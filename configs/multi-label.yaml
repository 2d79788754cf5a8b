# Which digits an image shows. `python examples/collages.py data` writes the file.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.2
data:
  dataset: own
  root: data/collages.npz
  task: multi-label
model:
  network: small-cnn
  optimizer: adam
  lr: 0.005
  steps: 10
trainer:
  max_epochs: 30
  default_root_dir: runs/multi-label
