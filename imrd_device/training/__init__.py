"""Makes models from simulation."""
