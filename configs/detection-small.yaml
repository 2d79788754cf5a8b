# Your own images with boxes, in any layout of docs/data.md: give --data.root.
# The tiles suit objects of 20 to 100 pixels.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.2
data:
  dataset: detection
  clients: 10
  alpha: 3.0  # under more skew, Adam needs far more rounds to learn a class that few clients hold
  tiles:
    size: 64
    scale: 0.8
    overlap: 0.2
    background: 0.03
model:
  network: yolov5n
  head_start: 1000
  optimizer: adam
  lr: 0.002
  lr_drop: 16
  steps: 14
  batch_size: 8
  augment: true
trainer:
  max_epochs: 21
  check_val_every_n_epoch: 5
  num_sanity_val_steps: -1  # scores the model before the first round
  default_root_dir: runs/detection
