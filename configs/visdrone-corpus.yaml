# `fltom collect`: runs on VisDrone to score a reasoner on. No shipped one trains on them, or is chosen by them.
out: corpus-visdrone
runs: 0
detection:
  root: data/visdrone
  runs: 5
  rounds: 5
  split: train
  head_starts: [0]
  weights: runs/visdrone/model.safetensors
seed: 101
