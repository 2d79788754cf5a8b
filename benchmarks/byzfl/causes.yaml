# Two readings of ByzFL's benchmark that `sweep.yaml` does not take, under the attack that decides its cells.
config: federation.yaml
grid:
  # The attackers are among ten clients, and not on top of them.
  - &among
    seed_everything: 701
    data.clients: 10
    data.sybils: 2
    malicious: 0.2
    attack: lie-search
    defense: {name: benchmarks.byzfl.parts.Clipping+nnm+geometric-median, length: 0.2, iterations: 3, smoothing: 0.01}
  - {<<: *among, data.sybils: 3, malicious: 0.3}
  - {<<: *among, data.sybils: 4, malicious: 0.4}
  - {<<: *among, data.sybils: 1, malicious: 0.1}
