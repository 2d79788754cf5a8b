# `fltom sweep`: every baseline under the attack that hurts FLToM most, in docs/threat-model.md.
config: cifar10-small.yaml
grid:
  seed_everything: 101
  trainer.check_val_every_n_epoch: 100
  attack: ls
  malicious: 0.6
  defense: [fedavg, median, trimmed-mean, geometric-median, centered-clipping, rlr, multi-krum, bulyan, nnm, nnm-paper, arc,
    bucketing, bucketing-paper, fedknn, random-init, afa, afa-paper, sdea, sdea-paper, inferguard, fltrust, siren, flame, dnc,
    foolsgold, fldetector, alignins]
