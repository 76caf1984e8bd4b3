"""The jobs of the Snakefile: for your own problems and trainings, and for the two papers' experiments."""
