"""A reader for each format. Each reserves the memory that its decoder needs before calling it.

The bytes for each pixel are measured peaks of resident memory, rounded up: benchmarks/memory.py
checks them. Pillow's classes are called directly, because `Image.open` would apply Pillow's
process-wide limit on pixels. See also `pillow_limit.py`.
"""
