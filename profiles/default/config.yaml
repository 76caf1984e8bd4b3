# Snakemake reads this by itself. Options on the command line win.
cores: all
quiet: [host, reason]
scheduler: greedy         # the default solves an integer programme for each batch of jobs
force-use-threads: true   # or each `run:` would start another Snakemake
rerun-triggers: mtime     # a change of code or parameters gives a job a new folder
# After `kill -9` the same command carries on. Jobs hold locks of their own, which die with them.
nolock: true
rerun-incomplete: true
