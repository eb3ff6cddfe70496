"""Let a browser cache a response that is the same for every actor.

If a request has any cookie, Datasette replaces the view's Cache-Control with `private, no-store`.
It also adds `Vary: Cookie`, so that each change to an unrelated cookie would empty the cache.
"""

from typing import Any

from .request_state import AsgiApp, get_request_state

_STATE_KEY = "cache-control"


def set_cache_control(value: str) -> None:
    """Send `value` as the current response's Cache-Control. It must contain `private`."""
    if state := get_request_state():
        state.cache[_STATE_KEY] = value.encode()


def apply_cache_control(app: AsgiApp) -> AsgiApp:
    """Wrap `app` so that `set_cache_control` overrides Datasette's headers."""

    async def handle_request(scope: Any, receive: Any, send: Any) -> None:
        state = get_request_state()

        async def send_with_override(message: dict[str, Any]) -> None:
            value = state.cache.get(_STATE_KEY) if state else None
            if value and message.get("status") in (200, 304):
                message = message | {"headers": _override_headers(message["headers"], value)}
            await send(message)

        await app(scope, receive, send_with_override)

    return handle_request


def _override_headers(headers: list[Any], cache_control: bytes) -> list[Any]:
    if any(name.lower() == b"set-cookie" for name, _ in headers):
        return headers
    overridden = [(b"cache-control", cache_control)]
    for name, value in headers:
        if name.lower() == b"vary":
            fields = [field.strip() for field in value.split(b",")]
            overridden.append((name, b", ".join(f for f in fields if f.lower() != b"cookie")))
        elif name.lower() != b"cache-control":
            overridden.append((name, value))
    return overridden
