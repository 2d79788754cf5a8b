# `make field`: ordinary federations, clean and attacked. A fifth of the clients attack, unless a file says otherwise.
grid:
  - &all
    seed_everything: [202, 203, 204]
    defense: [fedavg, oracle, fltom, nnm, afa, multi-krum]
    config:
      - benchmarks/field/federations/sizes.yaml
      - benchmarks/field/federations/sizes-skewed.yaml
      - benchmarks/field/federations/sole-class.yaml
      - benchmarks/field/federations/sampled.yaml
      - benchmarks/field/federations/ten-samples.yaml
      - benchmarks/field/federations/more-epochs.yaml
      - benchmarks/field/federations/dp-noise.yaml
      - benchmarks/field/federations/cohort-4.yaml
      - benchmarks/field/federations/cohort-100.yaml
      - benchmarks/field/federations/head.yaml
      - benchmarks/field/federations/lora.yaml
      - benchmarks/field/federations/text.yaml
      - hospitals.yaml
      - shakespeare.yaml
      - multi-label.yaml
      - segmentation.yaml
    attack: [none, ls]
    trainer.check_val_every_n_epoch: 100
  - {<<: *all, config: benchmarks/field/federations/cohort-2.yaml, seed_everything: [204, 205, 206]}
  - {<<: *all, config: [patients.yaml, benchmarks/field/federations/regression.yaml], attack: [none, bias]}
  - {<<: *all, config: benchmarks/field/federations/fedadam.yaml, attack: [none, sign-flip]}
  - {<<: *all, config: [benchmarks/field/federations/good-model.yaml, benchmarks/field/federations/good-model-iid.yaml], attack: [none, rename]}
  - {<<: *all, config: benchmarks/field/federations/cifar10.yaml, attack: none}
  - {<<: *all, config: benchmarks/field/federations/cifar10.yaml, attack: ls, malicious: [0.4, 0.6]}
  - {<<: *all, config: benchmarks/field/federations/cifar10.yaml, attack: ls, malicious: 0.6, defense: {name: fltom, trusted: 2}}
  - {<<: *all, config: benchmarks/field/federations/cifar10.yaml, attack: ls, malicious: [0.4, 0.6], defense: {name: fltom, on_split: admit}, seed_everything: 202}
  - {<<: *all, config: [benchmarks/field/federations/resnet18.yaml, benchmarks/field/federations/vit.yaml], trainer.limit_val_batches: 8}
  - {<<: *all, config: benchmarks/field/federations/detection.yaml}
exclude:
  - {attack: none, defense: oracle}  # it is `fedavg`
