# `fltom sweep`: Table 2, IID clients.
config: cifar10-small.yaml
grid:
  - &base
    seed_everything: 701
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 10
    data.alpha: iid
    attack: [none, rnp, lie, ls]
    defense: [fedavg, multi-krum, fedknn, inferguard, fltom, oracle]
  - {<<: *base, attack: rnb, defense: [{name: fedknn, compare: beliefs}, {name: inferguard, compare: beliefs}, fltom]}
  # The forms that are harder to spot.
  - {<<: *base, defense: fltom, attack: [{name: lie, noise: 0.5}, {name: rnp, claims: honest}]}
  - {<<: *base, defense: fltom, attack: lie, malicious: 0.033}
exclude:
  - {attack: [none, lie, ls], defense: oracle}  # it averages the same clients under every attack
