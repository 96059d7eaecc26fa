"""The CPU backend: cache-sized tiles through BLAS, on all cores."""
