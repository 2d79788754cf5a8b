# `fltom collect`: the corpus that `make weights` fills in its first eight passes. It needs Fashion-MNIST
# under `root`, or --data.download true; and NWPU VHR-10 as docs/data.md describes it.
out: corpus
runs: 1740
series:
  contested: 300
  targeted: 240
  anchored: 230
  diverse: 380
  skewed: 350
  outnumbered: 150
  backdoored: 420
  adaptive: 140
  outputs: 180
  turning: 190
  unequal: 320
  lone: 320
rounds: 48
datasets: [fashion-mnist, digits]
detection:
  root: data/nwpu-voc
  runs: 6
seed: 0
