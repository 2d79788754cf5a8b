# `fltom collect`: the corpus of the shipped weights, which `make weights` fills in four passes. It needs Fashion-MNIST
# under `root`, or --data.download true; and NWPU VHR-10 as docs/data.md describes it.
out: corpus
runs: 1300
series: {contested: 260, targeted: 180, anchored: 200, diverse: 320, skewed: 200, outnumbered: 120}
rounds: 48
datasets: [fashion-mnist, digits]
detection:
  root: data/nwpu-voc
  runs: 6
seed: 0
