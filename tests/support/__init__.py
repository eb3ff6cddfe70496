"""What the tests share beside the fixtures in conftest.py: plain functions and constants."""
