"""Color-WISE blocks: their peaks, votes and similarity."""
