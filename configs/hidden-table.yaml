# `fltom sweep`: the table of attackers who hide. `make backdoors` has FLToM's rows for the backdoors.
config: cifar10-small.yaml
grid:
  # `oracle` averages the same six clients under every attack.
  - &all
    seed_everything: [101, 102, 103]
    trainer.check_val_every_n_epoch: 100
    attack: badnets
    defense: oracle
  - {<<: *all, defense: fltom, attack: [sign-flip, ipm, {name: lie, base: own}, evade]}
  - &both {<<: *all, defense: [fltom, oracle], attack: ls, malicious: [0.033, 0.4]}
  - {<<: *all, defense: [fltom, oracle], attack: evade, schedule.start: 21, schedule.active: 2, schedule.idle: 8}
  - {<<: *both, malicious: 0.6, defense: [{name: fltom, labels: true}, oracle]}
  - {<<: *both, malicious: 0.4, defense: {name: fltom, labels: true}}
  - {<<: *both, malicious: 0.6, defense: fltom, attack: rnp}
  - {<<: *all, defense: [fltom, oracle], attack: none, data.alpha: [0.1, iid]}
  - &once {<<: *all, seed_everything: 101, attack: [badnets, blended, dba], defense: [rlr, flame, alignins]}
  - {<<: *once, attack: [blended, dba], defense: oracle}
  - {<<: *once, attack: none, data.alpha: 0.1, defense: {name: fltom, labels: true}}
  - {<<: *once, attack: ls, malicious: 0.6, defense: fltom}
