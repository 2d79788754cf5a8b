# Parkinson's telemonitoring: each of 42 patients is a client, and the score of the disease is predicted from a recording.
seed_everything: 1
attack: none
defense: fltom
malicious: 0.2
data:
  dataset: own
  root: data/parkinsons/parkinsons_updrs.data
  task: regression
  label_column: total_UPDRS
  client_column: "subject#"
  ignore_columns: motor_UPDRS  # it is a part of the total
model:
  network: mlp
  lr: 0.05
  momentum: 0
  steps: 2
server:
  optimizer: fedadam
trainer:
  max_epochs: 60
  default_root_dir: runs/patients
