# `fltom sweep`: FLToM's rates on a ResNet-18 and a small ViT.
config: cifar10-small.yaml
grid:
  - &both
    seed_everything: 101
    data.clients: 10
    trainer.max_epochs: 15
    trainer.check_val_every_n_epoch: 15
    trainer.limit_val_batches: 4
    attack: [ls, lie, rnp]
    model.network: resnet18
    model.lr: 0.01
    model.optimizer: sgd
    model.steps: 5
  - {<<: *both, attack: ls, model.steps: 10}
  - &vit {<<: *both, model.network: small-vit, model.lr: 0.02, model.steps: 10}
  - {<<: *vit, attack: ls, model.steps: 20}
  - {<<: *vit, attack: ls, model.optimizer: adam, model.lr: 0.001}
  # Label shift depends most on which classes the two attackers hold.
  - {<<: *both, attack: ls, seed_everything: [102, 103]}
  - {<<: *vit, attack: ls, seed_everything: [102, 103]}
