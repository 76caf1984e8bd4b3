# Optional: the real Safety-Gymnasium, which needs a Python of its own. See docs/navigation.md.
#   micromamba create -f safety-gymnasium.yml -p ~/safety-gymnasium
#   export TAILWISE_SAFETY_PYTHON=~/safety-gymnasium
name: safety-gymnasium
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - pip
  - pip:
      - numpy==1.23.5
      - safety-gymnasium==1.0.0
