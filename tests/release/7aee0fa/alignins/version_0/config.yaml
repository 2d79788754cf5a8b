seed_everything: 1
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 4
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: alignins
  enable_autolog_hparams: true
  model_registry: null
model:
  network: linear
  weights: null
  head_start: 0
  optimizer: sgd
  lr: 0.02
  lr_drop: null
  momentum: 0.9
  steps: 5
  fewest_steps: null
  batch_size: 32
  augment: false
  execution: auto
data:
  dataset: digits
  root: data
  download: false
  clients: 6
  alpha: 0.5
  clients_per_round: null
  proxy: null
  proxy_root: null
  proxy_dataset: null
  proxy_noise: 0.0
  trusted: null
  shape:
  - 3
  - 32
  - 32
  tiles:
    size: 320
    scale: 1.0
    overlap: 0.2
    visible: 0.4
    background: 1.0
  classes: null
  skew: class
attack:
  class_path: fltom.attacks.labels.LabelShift
  init_args:
    shift: 1
    fraction: 1.0
defense:
  class_path: fltom.defenses.outliers.AlignIns
  init_args:
    top: 0.3
    radius: 1.0
malicious: 0.2
schedule:
  start: 1
  active: 1
  idle: 0
  swap_by: null
