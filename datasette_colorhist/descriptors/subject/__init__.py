"""Estimate which pixels of an image are its subject."""
