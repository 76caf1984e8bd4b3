"""What the Snakefile is built from: validated parameters, jobs named by what they depend on, and their modules."""
