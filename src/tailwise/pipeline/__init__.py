"""The engine under the Snakefile: parameters, the keys of jobs, and publishing. The jobs are in `studies`."""
