# The study at the published sizes and steps, on five seeds. List its jobs and their cost with:
#   snakemake study --dry-run --configfile examples/paper.yaml
# Its reports go under scratch/. For a GPU, add `settings: {device: cuda}` beside `preset`.
tuning: null
study:
  preset: paper
  speeds: examples/paper-speeds.csv
  tasks:
    laikago: &published {steps: 5_000_000, seeds: [1, 2, 3, 4, 5], settings: null, by_method: null}
    cassie: *published
    point-goal: *published
    car-goal: *published
    point-button: &longer {steps: 10_000_000, seeds: [1, 2, 3, 4, 5]}
    car-button: *longer
  measures: {seeds: [1, 2, 3, 4, 5]}
  ablation: {seeds: [1, 2, 3, 4, 5]}
  animation: {seed: 1}
