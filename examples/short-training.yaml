# A real training of about two minutes: snakemake policies --configfile examples/short-training.yaml
# Its reports go under scratch/, and leave the tracked ones alone.
policies:
  laikago: null
  cassie: null
  car-goal: null
  point-button: null
  car-button: null
  point-goal:
    seeds: 0
    settings: {steps: 3e7, validations: 4}
