"""Ours and a peer, timed in turn in one run: `python -m benchmarks --help`."""
