# snakemake --profile profiles/slurm; see docs/cluster.md. profiles/default applies as well.
executor: slurm
jobs: 100           # submitted at one time
keep-going: true
retries: 2          # a training carries on from its checkpoint; other jobs get more memory and time
latency-wait: 60    # seconds for a node's files to show on the login node
# Otherwise the plugin writes each command, with any --config, inside a shell's double quotes.
slurm-pass-command-as-script: true
slurm-status-command: squeue   # with the default, sacct, a cluster that keeps no accounts leaves Snakemake waiting forever

# Memory is in MB, and run time in minutes. The rules of deep learning ask for their own threads, memory, time and GPU,
# job by job. What is set below for a rule takes the place of what it asks for.
default-resources:
  mem_mb: 4000 * attempt
  runtime: 60 * attempt
  # slurm_account: my-account
  # slurm_partition: my-partition

set-threads:
  plan: 2
  measure: 2

set-resources:
  explore: {runtime: 240 * attempt}
  explore_certified: {runtime: 240 * attempt}
  plan: {mem_mb: 8000 * attempt}
  measure: {mem_mb: 8000 * attempt}
  constrain: {mem_mb: 8000 * attempt, runtime: 120 * attempt}
  sweep_limit: {mem_mb: 8000 * attempt, runtime: 120 * attempt}
  tables: {mem_mb: 2000 * attempt, runtime: 10 * attempt}
  plot: {mem_mb: 2000 * attempt, runtime: 10 * attempt}
  # srcpo_train: {slurm_partition: my-gpu-partition}
