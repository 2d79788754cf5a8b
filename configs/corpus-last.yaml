# `fltom collect`: the corpus of the shipped weights' last pass. Its runs are new, all are played under the filter, and
# all have the evidence of triggers. It needs the same data as corpus.yaml.
out: corpus-last
runs: 300
series:
  contested: 128
  targeted: 60
  anchored: 100
  diverse: 72
  skewed: 100
  outnumbered: 16
  backdoored: 120
  adaptive: 32
  outputs: 88
  turning: 60
  unequal: 100
  lone: 60
  deep: 100
  worded: 72
  planted: 120
rounds: 48
datasets: [fashion-mnist, digits]
detection:
  root: data/nwpu-voc
  runs: 4
seed: 1
