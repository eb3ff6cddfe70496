"""One module for each page or endpoint."""
