# `make backdoor-checks`: FLToM against the newer attacks, on a seed for development.
grid:
  - config: cifar10-small.yaml
    seed_everything: 101
    trainer.check_val_every_n_epoch: 100
    defense: fltom
    attack:
      - cerberus
      - a3fl
      - 3dfed
      - neurotoxin
      - sig
      - {name: warp, strength: 8}
      - {name: edge-case, images: data/backdoors/airplanes.npz, target: 9}
      - fang
      - poisonedfl
