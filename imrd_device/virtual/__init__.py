"""The virtual scanner: words to outputs, outputs to spins, spins to receiver samples."""
