# Deep training, kept apart so that bare `dvc repro` never starts it. Run: dvc repro training/dvc.yaml
# The stage always runs, and Snakemake decides what is out of date: DVC cannot see that without owning the checkpoints.
# They are not outputs, or `dvc pull` would fail wherever training has not been run. `dvc add` caches them once they exist.
vars:
  - in_venv: env PATH="$PATH:.venv/bin"

stages:
  policies:
    wdir: ..
    cmd:
      - ${in_venv} snakemake policies
      - ${in_venv} dvc add data/policies
      - test ! -d data/trainings || ${in_venv} dvc add data/trainings
    always_changed: true
    params:
      - policies
    outs:
      - results/policies: {persist: true, cache: false}
      - figures/policies: {persist: true, cache: false}
