# `make byzfl`. Our rules act on updates, which are ByzFL's vectors times 0.1: so are its length of 2 and its smoothing.
# Its sign flip, minus the honest mean, is our `ipm` at 1. The attackers come on top of the ten honest clients.
config: federation.yaml
grid:
  - &one
    seed_everything: 701
    data.clients: 11
    data.sybils: 1
    malicious: 0.091
    attack: [{name: ipm, epsilon: 1}, ipm-search]
    defense:
      - {name: benchmarks.byzfl.parts.Clipping+nnm+geometric-median, length: 0.2, iterations: 3, smoothing: 0.01}
      - {name: benchmarks.byzfl.parts.Clipping+nnm+trimmed-mean, length: 0.2}
  - &two {<<: *one, data.clients: 12, data.sybils: 2, malicious: 0.167}
  - &three {<<: *one, data.clients: 13, data.sybils: 3, malicious: 0.231}
  - &four {<<: *one, data.clients: 14, data.sybils: 4, malicious: 0.286}
  - {<<: [&fltom {attack: lie-search, defense: fltom}, *one]}
  - {<<: [*fltom, *two]}
  - {<<: [*fltom, *three]}
  - {<<: [*fltom, *four]}
  - {<<: *one, attack: lie-search}
  # A search runs the defense ten times a round, so the attacks that do less harm end early. That can only lower a cell.
  - {<<: [&short-lie {attack: lie-search, trainer.max_epochs: 200}, *two]}
  - {<<: [*short-lie, *three]}
  - {<<: [*short-lie, *four]}
  - {<<: [&short-fltom {defense: fltom, trainer.max_epochs: 200}, *one]}
  - {<<: [*short-fltom, *two]}
  - {<<: [*short-fltom, *three]}
  - {<<: [*short-fltom, *four]}
  - &clean {<<: *one, data.clients: 10, data.sybils: 0, malicious: 0, attack: none, defense: [fedavg, fltom]}
  - {<<: *clean, seed_everything: [702, 703], defense: fltom}
