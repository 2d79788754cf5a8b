# A detector that is trained from nothing. It is not scored, since its mAP is still near zero.
data:
  dataset: detection
  root: data/visdrone
  clients: 10
  alpha: 3.0
  tiles: {size: 64, scale: 0.8, overlap: 0.2, background: 0.03}
model: {network: yolov5n, optimizer: adam, lr: 0.002, steps: 8, batch_size: 8, augment: true}
trainer: {max_epochs: 8, limit_val_batches: 0}
