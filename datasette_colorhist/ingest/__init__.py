"""Find a table's images, compute their descriptors on all cores, and store the outcomes.

`run.py` has the steps of an ingest. `readers.py` has whatever depends on the source of the images.
"""
