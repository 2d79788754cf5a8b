# `make visdrone`: the detector that its runs begin from. One client trains on all the training images.
seed_everything: 101
attack: none
defense: fedavg
data:
  dataset: detection
  root: data/visdrone
  clients: 1
  tiles: {size: 64, scale: 0.8, background: 0.03}
model:
  network: yolov5n
  optimizer: adam
  lr: 0.002
  lr_drop: 4
  steps: 1000
  batch_size: 16
  augment: true
trainer:
  max_epochs: 4
  default_root_dir: runs/visdrone
