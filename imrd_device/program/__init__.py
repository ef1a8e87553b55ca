"""Console programs: compiling a timeline to words, executing words, and the safety gate on them."""
