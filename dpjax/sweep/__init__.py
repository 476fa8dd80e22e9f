"""One model over many concentration values: evidence, sensitivity and checkpoints."""
