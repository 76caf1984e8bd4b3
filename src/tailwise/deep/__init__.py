"""Deep RL under spectral-risk limits. This is the only package that imports torch."""
