"""The study of limits on spectral risk: spectra, constrained problems, and the hazard grid."""
