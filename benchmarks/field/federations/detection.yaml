# YOLOv5n on aerial images, from a head start.
data:
  dataset: detection
  root: data/nwpu-voc
  clients: 6
  alpha: 3.0
  tiles: {size: 64, scale: 0.8, background: 0.03}
model: {network: yolov5n, head_start: 1000, optimizer: adam, lr: 0.002, steps: 8, batch_size: 8, augment: true}
malicious: 0.33
trainer: {max_epochs: 8}
