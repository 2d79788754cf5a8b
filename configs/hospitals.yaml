# Heart disease in four hospitals: UCI's four `processed.*.data` files, one for each client.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.25
data:
  dataset: own
  root: data/heart-disease
  label_column: 14
  label_threshold: 0  # any of the grades 1 to 4 is disease
  proxy: 64
model:
  network: mlp
  lr: 0.01
  epochs: 1
  batch_size: 16
trainer:
  max_epochs: 30
  default_root_dir: runs/hospitals
