# `make resnet34-table`: the paper's model on a GPU, with the first 14,000 training and 2,000 test images of CIFAR-10.
grid:
  - &base
    config: paper/cifar10.yaml
    seed_everything: 202
    data.dataset: classification
    data.root: data/cifar10-part.npz
    trainer.max_epochs: 40
    trainer.check_val_every_n_epoch: 10
    trainer.enable_checkpointing: false
    attack: [none, ls]
    defense: [fedavg, fltom]
  - {<<: *base, attack: [{name: lie, noise: 0.5}, badnets], defense: [fedavg, fltom, oracle]}
