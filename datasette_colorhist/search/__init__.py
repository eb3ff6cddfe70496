"""Search. Start at `pipeline.py`.

A row's *serial* is its `_serial` in the descriptor table, by which masks and indexes identify it. A
`Scope` is the rows that are current and pass the SQL filters, and a `Member` is one such row's key
and group. The option `mask` is unrelated to row masks: it selects blocks of the query image.
"""
