"""The numerical core. It needs torch, NumPy, SciPy and Numba, and nothing else."""
