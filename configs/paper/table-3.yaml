# `fltom sweep`: Table 3, attackers who swap roles with honest clients.
config: paper/cifar10.yaml
grid:
  seed_everything: [101, 102, 103]
  trainer.check_val_every_n_epoch: 10
  schedule.swap_by: 200
  attack: [rnp, lie, ls]
  defense: [fltrust, siren, sdea-paper, fltom, oracle]
exclude:
  - {attack: [lie, ls], defense: oracle}  # it averages the same clients under every attack
