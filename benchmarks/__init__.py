"""Speed and memory, as ratios within one run. `python -m benchmarks NAME...` runs the modules of those names."""

import os

# An installed package has its bytecode. The first round of a benchmark writes it, and the median leaves that round out.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
