# A real training of under a minute: snakemake policies --configfile examples/short-training.yaml
# Its reports go under scratch/, and leave the tracked ones alone.
policies:
  laikago: null
  cassie: null
  car-goal: null
  point-button: null
  car-button: null
  point-goal:
    seeds: 0
    settings: {steps: 2.5e6}
