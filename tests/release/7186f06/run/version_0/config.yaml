seed_everything: 3
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 3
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
  default_root_dir: run
  enable_autolog_hparams: true
  model_registry: null
model:
  network: batchnorm-cnn
  weights: null
  head_start: 0
  optimizer: sgd
  lr: 0.02
  lr_drop: null
  lr_schedule: constant
  lr_decay: 1.0
  lr_warmup: 0
  momentum: 0.9
  lasting_momentum: false
  weight_decay: 0.0
  clip_norm: null
  prox: 0.0
  steps: 3
  fewest_steps: null
  epochs: null
  batch_size: 32
  augment: false
  execution: auto
data:
  dataset: digits
  root: data
  download: false
  task: null
  inputs: auto
  label_column: null
  label_threshold: null
  client_column: null
  ignore_columns: null
  sequence_length: null
  min_samples: null
  clients: 6
  alpha: 0.5
  sybils: 0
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
  class_path: fltom.attacks.mixed.Mixed
  init_args:
    attacks:
    - class_path: fltom.attacks.labels.LabelShift
      init_args:
        shift: 1
        fraction: 1.0
    - class_path: fltom.attacks.beliefs.MimicBlend
      init_args:
        std: 1.0
defense:
  class_path: fltom.defenses.chain.Chain
  init_args:
    stages:
    - class_path: fltom.defenses.fltom.FLToM
      init_args:
        reasoner: zero-shot
        clip: 2.0
        claims: true
        threshold: 0.5
        triggers: true
        labels: false
        trusted: 0
        sizes: true
        on_split: majority
    - class_path: fltom.defenses.statistics.CenteredClipping
      init_args:
        radius: null
        iterations: 1
malicious: 0.3
schedule:
  start: 1
  stop: null
  active: 1
  idle: 0
  swap_by: null
server:
  optimizer: fedavg
  lr: null
  momentum: null
  beta2: null
  tau: null
quirks: []
