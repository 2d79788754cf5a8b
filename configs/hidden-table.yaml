# `fltom sweep`: the table of attackers who hide.
config: cifar10-small.yaml
grid:
  - &backdoors
    seed_everything: [101, 102, 103]
    trainer.check_val_every_n_epoch: 100
    attack: [badnets, blended, dba]
    defense: [fltom, oracle]
  - {<<: *backdoors, schedule.start: 30}
  # `oracle` averages the same clients as under `badnets`, which has the same trigger as `hidden-backdoor`.
  - {<<: *backdoors, defense: fltom, attack: [sign-flip, ipm, {name: lie, base: own}, evade, hidden-backdoor]}
  - {<<: *backdoors, defense: fltom, attack: {name: evade, memory: 0.9}}
  - {<<: *backdoors, attack: evade, schedule.start: 21, schedule.active: 2, schedule.idle: 8}
  - {<<: *backdoors, attack: ls, malicious: [0.033, 0.4]}
  - {<<: *backdoors, attack: ls, malicious: 0.6, defense: [{name: fltom, labels: true}, oracle]}
  - {<<: *backdoors, attack: ls, malicious: 0.4, defense: {name: fltom, labels: true}}
  - {<<: *backdoors, attack: rnp, malicious: 0.6, defense: fltom}
  - {<<: *backdoors, attack: none, data.alpha: [0.1, iid]}
  - {<<: *backdoors, seed_everything: 101, attack: none, data.alpha: 0.1, defense: {name: fltom, labels: true}}
  - {<<: *backdoors, seed_everything: 101, defense: [rlr, flame, alignins]}
  - {<<: *backdoors, seed_everything: 101, attack: ls, malicious: 0.6, defense: fltom}
