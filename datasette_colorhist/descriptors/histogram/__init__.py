"""Colour histograms: counting, packing and comparing them."""
