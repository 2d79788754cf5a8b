# `make faithfulness`: short runs whose rejections are explained.
grid:
  - &short
    config: cifar10-small.yaml
    seed_everything: [201, 202, 203]
    defense: fltom
    attack: [ls, {name: scale, factor: 10}, {name: scale, factor: -10}, badnets]
    trainer.max_epochs: 12
    trainer.limit_val_batches: 1
  - {<<: *short, seed_everything: 201, attack: [rnp, +km]}
  - {<<: *short, config: benchmarks/field/federations/good-model-iid.yaml, attack: [rename, {name: scale, factor: -10}]}
