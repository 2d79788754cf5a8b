# `make byzfl`. Our rules act on updates, which are ByzFL's vectors times 0.1: so are its length of 2 and its smoothing.
# Its sign flip, minus the honest mean, is our `ipm` at 1. The attackers come on top of the ten honest clients.
config: federation.yaml
grid:
  - &one
    seed_everything: [601, 602, 603]
    data.clients: 11
    data.sybils: 1
    malicious: 0.091
    attack: [{name: ipm, epsilon: 1}, ipm-search, lie-search]
    defense:
      - {name: benchmarks.byzfl.parts.Clipping+nnm+geometric-median, length: 0.2, iterations: 3, smoothing: 0.01}
      - {name: benchmarks.byzfl.parts.Clipping+nnm+trimmed-mean, length: 0.2}
      - fltom
  - {<<: *one, data.clients: 12, data.sybils: 2, malicious: 0.167}
  - {<<: *one, data.clients: 13, data.sybils: 3, malicious: 0.231}
  - {<<: *one, data.clients: 14, data.sybils: 4, malicious: 0.286}
