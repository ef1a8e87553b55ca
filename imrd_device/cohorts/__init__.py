"""Many simulated scans with known truth: anatomy, signals, faults, and the metrics that score estimators on them."""
