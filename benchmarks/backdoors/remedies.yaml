# `make backdoors`: a bound and a repair in the place of a detector, against a poison of a fixed, small length.
config: cifar10-small.yaml
grid:
  seed_everything: 11
  trainer.max_epochs: 50
  trainer.check_val_every_n_epoch: 100
  attack: benchmarks.backdoors.remedies.Faint
  defense: [fedavg, oracle, fltom, benchmarks.backdoors.remedies.Bounded, benchmarks.backdoors.remedies.Distilled]
