# The cells of `sweep.yaml` that miss, on one seed: with one of the authors' victims, and with their Krum.
config: published/karimireddy.yaml
grid:
  - &victim
    seed_everything: 202
    attack: {name: benchmarks.karimireddy.authors.GivenVictim, part: 17}
    defense: [median, bucketing+benchmarks.karimireddy.authors.FourthPowerKrum]
    trainer.precision: bf16-mixed
    trainer.callbacks: {class_path: benchmarks.karimireddy.late_scores.LateScores, init_args: {first: 480}}
  - <<: *victim
    attack: mip
    defense: [benchmarks.karimireddy.authors.FourthPowerKrum, bucketing+benchmarks.karimireddy.authors.FourthPowerKrum]
