"""Fetching the images that a column of URLs names.

httpx is imported lazily, because it adds to the start-up time of every ingest and its workers.
"""

from .fetcher import Fetcher, RefusedHostError, Url
from .rate_limit import HostSuspendedError
from .trust import Headers, assign_header_hosts, merge_url_settings
from .urls import redact_url

__all__ = [
    "Fetcher",
    "Headers",
    "HostSuspendedError",
    "RefusedHostError",
    "Url",
    "assign_header_hosts",
    "merge_url_settings",
    "redact_url",
]
