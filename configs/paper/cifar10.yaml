# `fltom federate`: CIFAR-10 as in the supplement's B.2 and B.5. What it does not state is marked as a guess.
seed_everything: 101
attack: lie
defense: fltom
malicious: 0.2
data:
  dataset: cifar10
  clients: 30
  proxy: 1200
  alpha: 0.5  # guess
model:
  network: cifar-resnet34  # ResNet-34; the first layers for small images are a guess
  lr: 0.01
  steps: 5  # "local iterations"; that they are steps, and not epochs, is a guess
  optimizer: sgd  # guess
  momentum: 0.9  # guess
  batch_size: 64  # guess
  augment: true  # guess
trainer:
  max_epochs: 200
  default_root_dir: runs/paper/cifar10
