# `fltom sweep`: Table 5, a ViT.
config: cifar10-small.yaml
grid:
  - &base
    seed_everything: 701
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 10
    model.network: small-vit
    data.clients: 10
    attack: [none, rnp, ls, lie]
    defense: [fedavg, fltom, oracle]
  # The forms that are harder to spot.
  - {<<: *base, defense: fltom, attack: [{name: lie, noise: 0.5}, {name: rnp, claims: honest}]}
  - {<<: *base, defense: fltom, attack: lie, malicious: 0.1}
exclude:
  - {attack: [none, lie, ls], defense: oracle}  # it averages the same clients under every attack
