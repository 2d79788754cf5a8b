# `make karimireddy-table`. Our rules act on updates, which are gradients times the rate: a radius of 10 becomes 0.1.
config: published/karimireddy.yaml
grid:
  seed_everything: [201, 202, 203]
  defense:
    - fedavg
    - {name: multi-krum, m: 1}
    - median
    - {name: geometric-median, iterations: 8, smoothing: 1.0e-8}
    - {name: centered-clipping, radius: 0.1, iterations: 3}
    - bucketing+fedavg
    - {name: bucketing+multi-krum, m: 1}
    - bucketing+median
    - {name: bucketing+geometric-median, iterations: 8, smoothing: 1.0e-8}
    - {name: bucketing+centered-clipping, radius: 0.1, iterations: 3}
  trainer.precision: bf16-mixed
  trainer.callbacks: {class_path: benchmarks.karimireddy.late_scores.LateScores, init_args: {first: 480}}
