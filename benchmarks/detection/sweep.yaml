# `make detection-table`: YOLOv5n on aerial images. Each share of attackers is one that costs FedAvg.
config: detection-small.yaml
grid:
  - &four
    data.root: data/nwpu-voc
    seed_everything: 701
    trainer.check_val_every_n_epoch: 21
    malicious: 0.4
    attack: ls
    defense: [oracle, fedavg, fltom]
  - &three {<<: *four, malicious: 0.3, attack: lie}  # `oracle` averages the same clients under `rnp`
  - {<<: *three, attack: rnp, defense: fedavg, trainer.max_epochs: 3}  # the first round destroys the model
  - {<<: *three, attack: rnp, defense: [fltom, multi-krum]}
  - {<<: *three, defense: multi-krum}
  - {<<: *four, defense: multi-krum}
