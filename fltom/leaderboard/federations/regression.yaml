# The patients' recordings, dealt out at random among ten clients.
data:
  dataset: own
  task: regression
  label_column: total_UPDRS
  ignore_columns: [motor_UPDRS, "subject#"]
  clients: 10
  alpha: iid
model: {network: mlp, lr: 0.01}
trainer: {max_epochs: 30}
