# The conda route: `micromamba create -f environment.yml`, or `conda env create`. Dependencies are in pyproject.toml.
name: tailwise
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
