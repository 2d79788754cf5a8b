# `fltom federate`: VisDrone-DET (VDD) as in the supplement's B.2 and B.5. What it does not state is marked as a guess.
# Give --data.root.
seed_everything: 101
attack: lie
defense: fltom
malicious: 0.2
data:
  dataset: detection
  clients: 30
  tiles:  # guess: five for each image, so about the paper's 32,300 from the 6,471 training images; 57 GB
    size: 768
    overlap: 0.1
    background: 0.25
  proxy: 120  # guess: B.2's 1,200 would be over 5% of the training split
  alpha: 0.5  # guess
model:
  network: yolov5m6  # guess: "YOLOv5++" is not public, and this is the YOLOv5 nearest to its 153 MB
  lr: 0.0003
  steps: 5  # "local iterations"; that they are steps, and not epochs, is a guess
  optimizer: adam  # guess
  batch_size: 16  # guess
  augment: true  # guess
trainer:
  max_epochs: 80
  check_val_every_n_epoch: 5
  default_root_dir: runs/paper/vdd
