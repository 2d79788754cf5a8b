# `fltom sweep`: the main table of docs/results.md. Only the last five rounds are scored, which is all that the summary reads.
config: cifar10-small.yaml
grid:
  - &all
    seed_everything: [202, 203, 204]
    attack: [none, rnp, ls, lie, ms]
    defense: [fltom, fedavg, multi-krum, oracle]
    trainer.check_val_every_n_epoch: 100
  - {<<: *all, defense: fltom, attack: {name: scale, factor: -10}}
  # Shorter runs, for the rates alone.
  - &short
    <<: *all
    defense: fltom
    attack: [{name: lie, noise: 0.5}, {name: ms, noise: 0.5}, {name: rnp, claims: honest}]
    trainer.max_epochs: 20
    trainer.limit_val_batches: 0
  - {<<: *short, attack: [lie, ms], malicious: 0.033}  # a lone attacker
exclude:
  # `oracle` averages the same 24 honest clients under every attack, and with no attacker it is `fedavg`.
  - {attack: [none, ls, lie, ms], defense: oracle}
  - {attack: none, defense: multi-krum}
