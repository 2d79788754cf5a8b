# `make real-table`: the real federations and the two examples; clean, under random parameters and under a label attack.
grid:
  - &clean
    config: [hospitals.yaml, patients.yaml, shakespeare.yaml, multi-label.yaml, segmentation.yaml]
    seed_everything: [201, 202, 203]
    attack: none
    defense: [fedavg, fltom]
    trainer.check_val_every_n_epoch: 100
  - {<<: *clean, attack: rnp, defense: [fedavg, oracle, fltom]}
  - {<<: *clean, config: [hospitals.yaml, shakespeare.yaml, multi-label.yaml, segmentation.yaml], attack: ls}
  - {<<: *clean, config: patients.yaml, attack: [mirror, bias]}
