# `fltom sweep`: Figure 4, from no attacker to 70%.
config: cifar10-small.yaml
grid:
  - &base
    seed_everything: 701
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 10
    malicious: [0.2, 0.4, 0.5, 0.6, 0.7]
    attack: [rnp, ls, lie, {name: lie, noise: 0.5}]
    defense: [fedavg, multi-krum, fltom, oracle]
  - {<<: *base, malicious: 0, attack: none, defense: [fedavg, multi-krum, fltom]}
  - {<<: *base, defense: fltom, attack: {name: rnp, claims: honest}}
  - {<<: *base, defense: fltom, attack: lie, malicious: 0.033}  # a lone attacker
exclude:
  - {attack: [lie, ls], defense: oracle}  # it averages the same clients under every attack
