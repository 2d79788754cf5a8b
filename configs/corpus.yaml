# `fltom collect`: the corpus of `fltom weights`. It needs Fashion-MNIST under `root`, or --data.download true; and
# NWPU VHR-10 as docs/data.md describes it.
out: corpus
runs: 5000
rounds: 24
datasets: [fashion-mnist, digits]
detection:
  root: data/nwpu-voc
  runs: 27
  rounds: 7
  head_starts: [0, 0, 150, 1000, 1000]
seed: 0
