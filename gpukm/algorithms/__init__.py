"""Each algorithm, written once for every backend."""
