# `fltom sweep`: Table 1, the time of a round. Run it with --workers 1 on an idle machine.
config: cifar10-small.yaml
grid:
  seed_everything: 701
  trainer.max_epochs: 10
  trainer.limit_val_batches: 0
  attack: lie
  defense: [fedavg, multi-krum, afa, bucketing, nnm, sdea, fedknn, inferguard, fltrust, siren, arc, fltom, fltom+nnm,
    fltom+fedknn]
