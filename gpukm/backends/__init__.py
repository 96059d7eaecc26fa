"""Who computes: NumPy or CUDA, behind the interfaces in `protocol`."""
