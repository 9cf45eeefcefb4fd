"""Speed and memory, as ratios within one run: see `python -m benchmarks --help`.

`defaults`, `rival`, `paper`, `planted` and `concepts` are the experiments on quality, and each is a command of its own.
"""
