"""Parse an HTTP request into a table, filters and a query."""
