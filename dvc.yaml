# The graph is in the Snakefile. `jobs` lists each study's jobs by their hashes, and a study runs when its list changes.
vars:
  - snakemake_command: env PATH="$PATH:.venv/bin" snakemake

stages:
  jobs:
    cmd: ${snakemake_command} list_jobs --quiet all --profile none   # not a cluster's, which is slow to start and stop
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/jobs: {persist: true}

  study:
    foreach: [reward_free, problems, constraints]
    do:
      cmd: ${snakemake_command} ${item}
      deps:
        - data/jobs/${item}.txt
      outs:
        - data/.dvc-outputs/${item}: {persist: true}   # hard links to the jobs in data/${item}
        - results/${item}: {persist: true, cache: false}
        - figures/${item}: {persist: true, cache: false}

metrics:
  - results/reward_free/metrics.json
  - results/problems/metrics.json
  - results/constraints/metrics.json

plots:
  - figures
