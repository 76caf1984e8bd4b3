# The study, kept apart for the reasons in ../dvc.yaml. Run: dvc repro training/study/dvc.yaml
vars:
  - in_venv: env PATH="$PATH:.venv/bin"

stages:
  study:
    wdir: ../..
    cmd:
      - ${in_venv} snakemake study
      - ${in_venv} snakemake link_trainings --quiet all --profile none
      - ${in_venv} dvc add data/.dvc-outputs/trainings
    always_changed: true
    params:
      - study
    outs:
      - results/study: {persist: true, cache: false}
      - figures/study: {persist: true, cache: false}
