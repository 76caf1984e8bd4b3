# Deep training, kept apart so that bare `dvc repro` never starts it. Run: dvc repro training/dvc.yaml
vars:
  - snakemake_command: env PATH="$PATH:.venv/bin" snakemake

stages:
  jobs:
    wdir: ..
    cmd: ${snakemake_command} list_policy_jobs --quiet all
    always_changed: true
    params:
      - policies
    outs:
      - data/policy_jobs: {persist: true}

  policies:
    wdir: ..
    cmd: ${snakemake_command} policies
    deps:
      - data/policy_jobs/policies.txt
    outs:
      - data/policies: {persist: true}
      - results/policies: {persist: true, cache: false}
      - figures/policies: {persist: true, cache: false}

metrics:
  - ../results/policies/metrics.json
