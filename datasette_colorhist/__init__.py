"""Colour search for the images in any SQLite database."""

from .errors import ColorhistError
from .hooks import *  # noqa: F403

# The Python interface loads NumPy and Pillow, which Datasette's other commands do not need.
lazy from .api import Collection, Description, Hit, Hits, describe

__all__ = ["Collection", "ColorhistError", "Description", "Hit", "Hits", "describe"]
