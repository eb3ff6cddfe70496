"""Errors in the user's input. Their messages say what was wrong and what to do."""

import reprlib

_SHORT_REPR = reprlib.Repr(maxstring=62, maxother=60)


class ColorhistError(ValueError):
    """Bad input of any kind."""


class NotFoundError(ColorhistError):
    """A table or row that does not exist or is not indexed."""


class TooLargeError(ColorhistError):
    """Input past a stated limit."""


class UnreachableError(ColorhistError):
    """The image's bytes could not be read, for a reason that may be temporary."""


def format_value(value: object) -> str:
    """Return `repr(value)` for an error message, with the middle of a long value left out."""
    return _SHORT_REPR.repr(value)
