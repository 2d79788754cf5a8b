# `fltom sweep`: Table 2, IID clients.
config: paper/cifar10.yaml
grid:
  - &base
    seed_everything: [101, 102, 103]
    trainer.check_val_every_n_epoch: 10
    data.alpha: iid
    attack: [none, rnp, lie, ls]
    defense: [fedavg, multi-krum, fedknn, inferguard, fltom, oracle]
  - {<<: *base, attack: rnb, defense: [{name: fedknn, compare: beliefs}, {name: inferguard, compare: beliefs}, fltom]}
exclude:
  - {attack: [none, lie, ls], defense: oracle}  # it averages the same clients under every attack
