"""Additions to Datasette's own pages, and access control for side tables."""
