# `fltom sweep`: Table 3, attackers who swap roles with honest clients.
config: cifar10-small.yaml
grid:
  - &base
    seed_everything: 701
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 10
    schedule.swap_by: 60
    attack: [rnp, lie, ls]
    defense: [fltrust, siren, sdea, fltom, oracle]
  # The forms that are harder to spot.
  - {<<: *base, defense: fltom, attack: [{name: lie, noise: 0.5}, {name: rnp, claims: honest}]}
  - {<<: *base, defense: fltom, attack: lie, malicious: 0.033}
exclude:
  - {attack: [lie, ls], defense: oracle}  # it averages the same clients under every attack
