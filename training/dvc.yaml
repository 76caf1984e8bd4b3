# Deep training, kept apart so that bare `dvc repro` never starts it. Run: dvc repro training/dvc.yaml
# The stage always runs, and Snakemake decides what is out of date. The checkpoints are not among its outputs, or
# `dvc pull` would fail wherever training has not been run; `dvc add` records them once they exist.
vars:
  - in_venv: env PATH="$PATH:.venv/bin"

stages:
  policies:
    wdir: ..
    cmd:
      - ${in_venv} snakemake policies
      - ${in_venv} snakemake link_trainings --quiet all --profile none
      - ${in_venv} dvc add data/.dvc-outputs/trainings
    always_changed: true
    params:
      - policies
    outs:
      - results/policies: {persist: true, cache: false}
      - figures/policies: {persist: true, cache: false}
