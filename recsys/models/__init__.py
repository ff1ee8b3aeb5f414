"""The numerical core. It needs torch, NumPy, SciPy and Numba, and nothing else."""

import os

# Read when torch loads. Idle threads would spin, which makes training crawl on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
