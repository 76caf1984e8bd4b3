paper: srcpo
title: SRCPO beside five baselines
captions:
  claims:
  methods:
  summary.csv: Each run of the comparison on fresh episodes, with the 95% interval and the limit of each risk and rate.
  measures.csv: The same for SRCPO under each risk measure.
  ablation.csv: The same for SRCPO with and without the cost-augmented state.
  outcomes: Each run on fresh episodes. Its reward is set against the largest share that it uses of any limit.
  figure2: Figure 2. Reward and cost rates over training on the legged tasks. Legends give the steps and the seeds.
  figure3: Figure 3. Reward, cost rate and risk over training on the navigation tasks.
  figure4: Figure 4. SRCPO under CVaR, Pow and Wang. Reward against cost rate, and the distributions of the cost rate.
  figure5: Figure 5. The tasks, at the start of an episode.
  figure8: Figure 8. SRCPO over training, by risk measure and level.
  ablation.png: SRCPO over training, with and without the cost so far and the discount among its inputs.
  animation: The methods' policies on the same episode, the first of their evaluation.
  networks:
  hyperparameters:
  timing/training-time:
  "*.png": Reward and costs over training.
