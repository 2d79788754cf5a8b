# `fltom collect`: the corpus of the shipped weights, which `make weights` fills in three passes. It needs Fashion-MNIST
# under `root`, or --data.download true; and NWPU VHR-10 as docs/data.md describes it.
out: corpus
runs: 1900
contested: 360
targeted: 360
rounds: 48
datasets: [fashion-mnist, digits]
detection:
  root: data/nwpu-voc
  runs: 8
seed: 0
