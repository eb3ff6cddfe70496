"""Error handling for optional additions, which must not break the page that they extend."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("datasette_colorhist")


@contextmanager
def suppress_and_log() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("datasette-colorhist could not extend this page")


def defer_with_fallback[T](
    function: Callable[[], Awaitable[T]], fallback: T
) -> Callable[[], Awaitable[T]]:
    """Return a hook result that awaits `function()`, and gives `fallback` if that raises."""

    async def call() -> T:
        with suppress_and_log():
            return await function()
        return fallback

    return call
