# `fltom sweep`: Table 1, the time of a round. Run it with --workers 1 on an idle machine.
config: paper/cifar10.yaml
grid:
  seed_everything: 101
  trainer.max_epochs: 10
  trainer.limit_val_batches: 0
  attack: lie
  defense: [fedavg, multi-krum, afa-paper, bucketing-paper, nnm-paper, sdea-paper, fedknn, inferguard, fltrust, siren, arc, fltom, fltom+nnm-paper,
    fltom+fedknn]
