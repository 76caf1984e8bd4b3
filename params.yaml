# Everything that the pipeline does is set here. docs/pipeline.md describes each key; any section may be left out.

# Your own problems. Reports go to results/problems/NAME/ and figures/problems/NAME/.
problems:
  press:
    problem: examples/press.csv   # a table, gym:ID, py:MODULE:NAME, or a built-in such as grid:1
    start: new
    horizon: 12
    taus: [0.05, 0.25, 1]         # the share of worst episodes that count; 1 is the mean
    # objectives: [var:0.95]      # other measures of risk
    # against: my-rule.csv        # compare the plans with what you do now
    explore:                      # leave this out to plan on the table itself
      transitions: 2e6            # or, to explore until the certificates are narrow: `stop: certified`, `epsilon: 0.5`

# The experiment of Ni, Liu and Lai (2024), and our studies on their grid.
reward_free:
  experiment:
    problem: grid:1
    horizon: 20
    delta: 0.1
    rewards:
      setup-1: grid:1
      setup-2: grid:2
    taus: [0.05, 0.95]
    smooth: [false, true]   # plan on raw frequencies, as the paper does, and on smoothed counts
    explore:
      transitions: [30_000, 30_000_000]
      seeds: 20
  tau: 0.05      # of Figures 1 and 2, and of the studies below
  epsilon: 0.1
  explorers:
    names: [express, ucrl, ucrl-clipped, uniform]
    transitions: [1e4, 3e4, 1e5, 3e5, 3e6]
    seeds: 10
  certificates:
    transitions: [3e4, 3e5, 3e6, 3e7, 3e8, 3e9, 3e10]
    taus: [0.1, 0.25, 0.5, 1]
  stopping:
    epsilons: [0.1, 0.2, 0.4, 0.8]
    taus: [0.05, 0.1, 0.25, 0.5, 0.95]
  discretisation:
    etas: [0.003, 0.007, 0.03, 0.07, 0.3, 0.7]

# Limits on the risks of costs (Kim et al. 2024); docs/pipeline.md describes the keys.
constraints:
  spectra:
    names: [cvar:0.75, pow:0.5, pow:0.75, wang:0.5, wang:1.0, wang:1.5]
    levels: 5
  problems:
    press:
      problem: examples/press.csv
      start: new
      horizon: 12
      limits:
        - cost_damage cvar:0.75 3   # COLUMN MEASURE BOUND
      convergence: true             # run SRCPO beside the exact solver
      frontier:                     # vary the first limit
        spectra: [mean, cvar:0.75, cvar:0.9, pow:0.5, wang:1.0]
        bounds: [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5]
  routes:                           # the hazard grid, under each limit in turn
    limits:
      - cost mean 1.4
      - cost cvar:0.9 6
      - cost cvar:0.9 1

# Neural policies; docs/study.md describes the keys. Only `snakemake policies` starts these long runs.
policies:
  laikago: &robot
    seeds: [23]               # lower ones were used in tuning
    episodes: 1000            # falls are rare
    settings: {confirmation: 9}
  cassie: *robot
  point-goal:
    seeds: [21]
    settings:
      <<: &larger             # than the preset, which is made to train in two minutes
        steps: 45e6
        environments: 192
        width: 128
        critic_width: 128
        critic_steps: 96
        noise: [0.6, 0.15]
        validation_episodes: 1024
        verdict_share: 0.4
      steps: 33e6
  car-goal:
    seeds: [1]
  point-button:
    seeds: [22]
    settings:                 # a wider margin, so that the limits hold on the real Safety-Gymnasium too
      <<: *larger
      steps: 56e6
      risk_aim: 0.75
      loosening: 1
      validating_from: 0.7
      validations: 4
  car-button:
    seeds: [21]
    settings: *larger

# SRCPO beside five baselines (Kim et al. 2024); docs/study.md describes the keys. Only `snakemake study` trains these.
study:
  methods: [srcpo, wcsac, cvar-cpo, cppo, sdac, sdpo]
  tasks:
    laikago:
      <<: &legged
        steps: 3_000_000
        figure: figure2
        # Falls are rare, and the study judges by the evaluation. So that gets more episodes, and the verdict fewer.
        episodes: 500
        settings: {confirmation: 2, verdict_share: 0.06}
      seeds: [31]
      by_method:
        srcpo: {seeds: [31, 32, 33]}
        wcsac: {seeds: [31, 32, 33]}
    cassie:
      <<: *legged
      seeds: [31]
    point-goal: &navigation
      steps: 2_500_000
      seeds: [11, 12, 13, 14, 15]
      figure: figure3
    car-goal: *navigation
    point-button: *navigation
    car-button: *navigation
  measures:
    task: point-goal
    cost: hazard
    bound: 2.5
    spectra: [cvar:0.5, cvar:0.75, cvar:0.9, pow:0.5, pow:0.75, pow:0.9, wang:0.5, wang:1.0, wang:1.5]
    seeds: [1, 2]
    episodes: 500
  ablation:
    task: point-goal
    seeds: [1, 2, 3]
  animation:
    task: laikago
    methods: [srcpo, wcsac]
    seed: 31

# The same number of trials for each method of the study, on a seed that it does not report. Only `snakemake tuning`
# trains these, and the study takes each method's best.
tuning:
  trials: 6
  seeds: 1000
  tasks:
    point-goal: {also: car-goal}
    point-button: {also: car-button}
    laikago:
      also: cassie
      settings: {steps: 6e5, validations: 2, confirmation: 1, verdict_share: 0.1}
  candidates:     # as multiples of each preset's value: the aim, two rates of learning, and the limit's early pressure
    srcpo: &trust_region
      <<: &any
        risk_aim: [x0.8, x1, x1.25]
        critic_rate: &around [x0.5, x1, x2]
      radius: *around
      leniency: *around
    sdac: *trust_region
    cvar-cpo: &lagrangian {<<: *any, radius: *around, first_multiplier: *around}
    cppo: *lagrangian
    sdpo: {<<: *any, radius: *around, barrier: *around}
    wcsac: {<<: *any, policy_rate: *around, first_multiplier: *around}

# The default learner on other people's environments; see docs/study.md. Only `snakemake benchmark` trains these.
# The first five need the extra `mujoco`, and the landers `box2d`. `published` is shown beside our result.
benchmark:
  hopper:
    task: gym:benchmarks.outside_envs:HopperSpeed-v0
    limits: cost cvar:0.75 25
    seeds: [102, 103, 104]    # 101 was used in tuning
    published: 1716
  walker:
    task: gym:benchmarks.outside_envs:WalkerSpeed-v0
    limits: cost cvar:0.75 25
    seeds: &fresh [101, 102, 103]
    published: 3207
  cheetah:
    task: gym:benchmarks.outside_envs:CheetahSpeed-v0
    limits: cost cvar:0.75 25
    seeds: *fresh
    published: 2965
  ant:
    task: gym:benchmarks.outside_envs:AntSpeed-v0
    limits: cost cvar:0.75 25
    seeds: *fresh
    published: 3262
  swimmer:
    task: gym:benchmarks.outside_envs:SwimmerSpeed-v0
    limits: cost cvar:0.75 25
    seeds: *fresh
    published: 91
  lander:
    task: gym:benchmarks.outside_envs:LanderCrash-v0
    limits: cost mean 0.05
    seeds: *fresh
  discrete-lander:
    task: gym:benchmarks.outside_envs:DiscreteLanderCrash-v0
    limits: cost mean 0.05
    seeds: *fresh
  hill:
    task: gym:benchmarks.outside_envs:HillSpeed-v0
    limits: cost cvar:0.9 5
    seeds: *fresh
  pendulum:
    task: gym:benchmarks.outside_envs:PendulumSpin-v0
    limits: cost cvar:0.9 5
    seeds: *fresh
  cart:
    task: gym:benchmarks.outside_envs:CartDrift-v0
    limits: cost cvar:0.9 5
    seeds: *fresh
  point-goal:
    task: gym:tailwise.tasks.environments:tailwise/PointGoal-v0
    episode_length: 1000
    limits: cost mean 25
    seeds: [105, 106, 107]    # likewise 101 to 104
    published: 24.4

# Our navigation tasks beside the real Safety-Gymnasium; see docs/navigation.md. Only `snakemake transfer` starts this.
transfer:
  tasks: [point-goal, car-goal, point-button, car-button]
  policies: [scripted, trained]     # trained: results/policies/TASK/policy.npz
  episodes: 100
