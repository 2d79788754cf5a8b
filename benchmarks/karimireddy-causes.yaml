# The cells of `karimireddy-table.yaml` that miss, on one seed: with one of the authors' victims, and with their Krum.
config: published/karimireddy.yaml
grid:
  - &victim
    seed_everything: 202
    attack: {name: benchmarks.authors_karimireddy.GivenVictim, part: 17}
    defense: [median, bucketing+benchmarks.authors_karimireddy.FourthPowerKrum]
    trainer.precision: bf16-mixed
    trainer.callbacks: {class_path: benchmarks.late_scores.LateScores, init_args: {first: 480}}
  - <<: *victim
    attack: mip
    defense: [benchmarks.authors_karimireddy.FourthPowerKrum, bucketing+benchmarks.authors_karimireddy.FourthPowerKrum]
