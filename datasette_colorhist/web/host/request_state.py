"""Per-request state, for hooks that receive no request, such as `permission_allowed`."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

lazy from ...compat import Route, parse_route

type AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


@dataclass(frozen=True)
class RequestState:
    # As received: it has no actor yet, and none of the parameters that Datasette adds internally.
    scope: dict[str, Any]
    route: Route
    cache: dict[object, Any] = field(default_factory=dict)


_request_state: ContextVar[RequestState | None] = ContextVar("request_state", default=None)


def get_request_state() -> RequestState | None:
    """Return the current request's state, or None outside a request."""
    return _request_state.get()


async def cache_for_request[T](key: object, compute: Callable[[], Awaitable[T]]) -> T:
    """Return `await compute()`, calling it at most once per request for each `key`."""
    state = get_request_state()
    cache = state.cache if state else {}
    if key not in cache:
        cache[key] = await compute()
    return cast(T, cache[key])


def track_requests(datasette: Any, app: AsgiApp) -> AsgiApp:
    """Wrap `app` so that `get_request_state` works inside it."""

    async def handle_request(scope: Any, receive: Any, send: Any) -> None:
        # A lifespan scope has no path.
        state = RequestState(scope, parse_route(datasette, scope)) if "path" in scope else None
        with _request_state.set(state):
            await app(scope, receive, send)

    return handle_request
