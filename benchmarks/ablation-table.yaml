# `make ablation-table`: FLToM with one part taken away, in docs/results.md.
config: cifar10-small.yaml
grid:
  seed_everything: 101
  trainer.max_epochs: 30
  trainer.limit_val_batches: 0
  attack: [ls, sign-flip, {name: lie, noise: 0.5}, mib]
  defense:
    - fltom
    - {name: fltom, claims: false}
    - {class_path: benchmarks.ablation.Ablated, init_args: {without: graph}}
    - {class_path: benchmarks.ablation.Ablated, init_args: {without: history}}
    - {class_path: benchmarks.ablation.Ablated, init_args: {without: features}}
    - {class_path: benchmarks.ablation.Ablated, init_args: {without: trail}}
    - {class_path: benchmarks.ablation.Ablated, init_args: {without: network}}
