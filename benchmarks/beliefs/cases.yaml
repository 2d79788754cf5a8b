# What `make beliefs` plays. Each key holds grids, as a sweep file has them. `options` are FLToM's.
alone:  # the reference setting, from beliefs alone
  config: benchmarks/field/federations/cifar10.yaml
  attack: [rnp, ls, lre, sign-flip, ipm, lie, {name: lie, noise: 0.5}, ms]
  trainer.check_val_every_n_epoch: 100
quiet:  # with the weights
  - {config: benchmarks/beliefs/one-in-thirty.yaml, attack: ls}
  - {config: benchmarks/beliefs/visdrone.yaml, attack: ls}
  - {config: benchmarks/beliefs/batchnorm.yaml, attack: sig}
  - {config: benchmarks/field/federations/cifar10.yaml, attack: {name: evade, memory: 0.9}}
cameras:  # honest sites that look unlike the rest, with the weights
  config: benchmarks/backdoors/cameras.yaml
  attack: none
field:  # ordinary federations, both ways. A fifth of the clients attack, unless a file says otherwise
  - &all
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
      - benchmarks/field/federations/cohort-2.yaml
    attack: [none, ls]
    trainer.check_val_every_n_epoch: 100
  - <<: *all
    config: [patients.yaml, benchmarks/field/federations/regression.yaml]
    attack: [none, bias]
  - {<<: *all, config: benchmarks/field/federations/fedadam.yaml, attack: [none, sign-flip]}
  - <<: *all
    config: [benchmarks/field/federations/good-model.yaml, benchmarks/field/federations/good-model-iid.yaml]
    attack: [none, rename]
  - &cifar {<<: *all, config: benchmarks/field/federations/cifar10.yaml, attack: none}
  - {<<: *cifar, attack: ls, malicious: [0.4, 0.6]}
  - {<<: *cifar, attack: ls, malicious: 0.6, options: {trusted: 2}}
  - <<: *all
    config: [benchmarks/field/federations/resnet18.yaml, benchmarks/field/federations/vit.yaml]
    trainer.limit_val_batches: 8
  - {<<: *all, config: benchmarks/field/federations/detection.yaml}
