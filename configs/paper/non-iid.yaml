# `fltom sweep`: every attack of B.3 against every baseline of B.4.
config: paper/cifar10.yaml
grid:
  - &base
    seed_everything: [101, 102, 103]
    trainer.check_val_every_n_epoch: 10
    attack: [none, rnp, mip, ls, lre, lie, ms, rnb, mib, +rn, +mi, +km]
    defense: [fedavg, multi-krum, afa-paper, bucketing-paper, nnm-paper, sdea-paper, fedknn, random-init, inferguard, fltrust, siren, arc,
      fltom, fltom+nnm-paper, fltom+fedknn]
  - {<<: *base, attack: [rnb, mib, +rn, +mi, +km], defense: [{name: fedknn, compare: beliefs}, {name: inferguard, compare: beliefs}]}
  - {<<: *base, attack: rnp, defense: oracle}
