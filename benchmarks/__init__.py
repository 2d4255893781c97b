"""Speed and memory, as ratios within one run. Each module is run with `python -m benchmarks.NAME`."""
