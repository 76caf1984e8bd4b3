# Deep training, kept apart so that bare `dvc repro` never starts it. Run: dvc repro training/dvc.yaml
# Nothing here is a cached output, or `dvc pull` would fail wherever training has not been run.
# Instead, `dvc add` puts the checkpoints in the cache once they exist.
vars:
  - in_venv: env PATH="$PATH:.venv/bin"

stages:
  jobs:
    wdir: ..
    cmd: ${in_venv} snakemake list_policy_jobs --quiet all
    always_changed: true
    params:
      - policies
    outs:
      - data/policy_jobs: {persist: true, cache: false}

  policies:
    wdir: ..
    cmd:
      - ${in_venv} snakemake policies
      - ${in_venv} dvc add data/policies
    deps:
      - data/policy_jobs/policies.txt
    outs:
      - results/policies: {persist: true, cache: false}
      - figures/policies: {persist: true, cache: false}
