"""Measurements that the manual quotes. Run each with `python -m benchmarks.NAME`."""
