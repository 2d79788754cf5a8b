# `make checks`: does every attack bite, and does every defense work? The reference setting, one seed, 60 rounds.
config: cifar10-small.yaml
grid:
  - &attacks
    attack:
      - none
      - rnp
      - gaussian
      - scale
      - &flip {name: sign-flip, strength: 3}
      - lie
      - lie-search
      - ms
      - min-max
      - ipm
      - &ipm {name: ipm, epsilon: 3}
      - ipm-search
      - drift
      - badnets
      - blended
      - dba
    defense: fedavg
    malicious: 0.2
    seed_everything: 101
    trainer.max_epochs: 60
    trainer.check_val_every_n_epoch: 60
  - {<<: *attacks, attack: [ls, lre, ms], malicious: 0.4}
  # Each defense meets an attack from its own paper, though not at that paper's strength. The `-paper` rules, `fedknn`
  # and `inferguard` meet the supplement's RNP; `drift` stands for Bulyan's attack, and `min-max` along the sign for Fang's.
  # `sdea` runs a tenth of its epochs at ten times its rate, to save time.
  - {<<: *attacks, attack: gaussian, defense: [multi-krum, afa, geometric-median]}
  - {<<: *attacks, attack: [*ipm, ipm-search], defense: [nnm, arc, bucketing, centered-clipping]}
  - {<<: *attacks, attack: *flip, defense: siren}
  - {<<: *attacks, attack: drift, defense: bulyan}
  - {<<: *attacks, attack: lie, defense: [dnc, &fldetector {name: fldetector, start: 12}]}
  - {<<: *attacks, attack: badnets, defense: [rlr, flame, alignins, random-init]}
  - {<<: *attacks, attack: lre, malicious: 0.4, defense: [median, trimmed-mean]}
  - {<<: *attacks, attack: ls, malicious: 0.4, defense: [foolsgold, fltrust]}
  - <<: *attacks
    attack: rnp
    defense:
      - inferguard
      - fedknn
      - nnm-paper
      - afa-paper
      - bucketing-paper
      # A tenth of the original's epochs at ten times its rate: the weights can travel as far.
      - &sdea {name: sdea, epochs: 2, lr: 0.05}
      - &sdea-paper {name: sdea-paper, epochs: 2, lr: 0.05}
  # The scaling attack: a boosted backdoor.
  - {<<: *attacks, attack: {name: badnets, boost: 5}, defense: [fedavg, fltrust, flame, alignins, foolsgold, *fldetector]}
  # Nearest to the attacks of Fang et al., which step against the sign of the honest mean.
  - {<<: *attacks, attack: {name: min-max, direction: sign}, defense: [fedavg, fltrust, *fldetector]}
  - {<<: *attacks, attack: dba, defense: [alignins, flame]}
  # Yin et al. flip the labels of clients whose data is IID.
  - {<<: *attacks, attack: ls, malicious: 0.4, data.alpha: iid, defense: [fedavg, median, trimmed-mean]}
  # SDEA's own random parameters are a newly initialised network, which is about this size.
  - {<<: *attacks, attack: {name: rnp, std: 0.05}, defense: [fedavg, *sdea, *sdea-paper]}
  - {<<: *attacks, attack: ls, malicious: 0.4, defense: [*sdea, *sdea-paper]}
  - {<<: *attacks, attack: lie, defense: [*sdea, *sdea-paper]}
