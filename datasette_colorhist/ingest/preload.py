"""Imported only by the fork server, so that each worker starts with this state."""

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from ..imaging.readers import jpeg, plain, png  # noqa: F401
from . import run  # noqa: F401

threadpool_limits(1)
