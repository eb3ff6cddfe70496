"""Build the content of the pages: cards, controls, charts and SQL."""
