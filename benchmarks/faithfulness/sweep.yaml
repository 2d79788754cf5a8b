# `make faithfulness`: short runs whose rejections are explained.
grid:
  - &short
    config: cifar10-small.yaml
    seed_everything: [701, 702, 703]
    defense: fltom
    attack: [ls, {name: scale, factor: 10}, {name: scale, factor: -10}, badnets]
    trainer.max_epochs: 12
    trainer.limit_val_batches: 1
  - {<<: *short, seed_everything: 701, attack: [rnp, +km]}
  - {<<: *short, config: benchmarks/field/federations/good-model-iid.yaml, attack: [rename, {name: scale, factor: -10}]}
