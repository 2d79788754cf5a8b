# `fltom sweep`: every attack of B.3 against every baseline of B.4.
config: cifar10-small.yaml
grid:
  - &base
    seed_everything: 701
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 10
    attack: [none, rnp, mip, ls, lre, lie, ms]
    defense: [fedavg, multi-krum, afa, bucketing, nnm, sdea, fedknn, random-init, inferguard, fltrust, siren, arc, fltom]
  - {<<: *base, attack: [none, rnp, ls, lie], defense: [fltom+nnm, fltom+fedknn]}
  # To a defense that reads no claims, a blend is `rnp` and a forged claim is no attack, so those runs are not repeated.
  - <<: *base
    attack: [rnb, mib, +rn, +mi, +km]
    defense: [fltom, {name: fedknn, compare: beliefs}, {name: inferguard, compare: beliefs}]
  - {<<: *base, attack: rnb, defense: [fedknn, random-init]}  # these are scored on the honest clients' own models
  - {<<: *base, attack: rnp, defense: oracle}
  # The forms that are harder to spot.
  - {<<: *base, defense: fltom, attack: [{name: lie, noise: 0.5}, {name: ms, noise: 0.5}, {name: rnp, claims: honest}]}
  - {<<: *base, defense: fltom, attack: [lie, ms], malicious: 0.033}
