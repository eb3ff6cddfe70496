"""Migrate tables of format 1: `settings.py` before a run, and `descriptors.py` at its end."""
