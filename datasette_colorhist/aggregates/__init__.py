"""Counts and summaries of the rows that pass a search's filters."""
