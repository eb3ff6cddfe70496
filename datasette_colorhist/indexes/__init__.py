"""In-memory indexes of descriptor columns."""
