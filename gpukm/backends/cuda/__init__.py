"""The GPU backend: plans, compiles and launches the files in kernels/."""
