config: quickstart.yaml
grid:
  attack: +rn
  defense: [oracle, {name: multi-krum, m: 2}]
  data.clients: 5
  model.network: linear
  trainer.max_epochs: 2
