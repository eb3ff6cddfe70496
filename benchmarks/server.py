"""Run Datasette in a subprocess with default settings. Reading its memory use needs Linux."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import urllib3

DATASETTE = [sys.executable, "-m", "datasette"]


@dataclass(frozen=True)
class Server:
    database_url: str
    process: Path
    http: urllib3.PoolManager = field(default_factory=lambda: urllib3.PoolManager(timeout=300))

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        """Return the body of a GET, or of a POST if `body` is given. The status must be 200."""
        response = self.http.request("POST" if body else "GET", self.database_url + path, body=body)
        assert response.status == 200, (path, response.status, response.data[:500])
        return response.data

    def read_resident_mb(self) -> int:
        return self._read_status_mb("VmRSS")

    def read_peak_mb(self) -> int:
        return self._read_status_mb("VmHWM")

    def reset_peak_memory(self) -> None:
        (self.process / "clear_refs").write_text("5")

    def _read_status_mb(self, name: str) -> int:
        kibibytes = re.search(rf"{name}:\s*(\d+)", (self.process / "status").read_text())[1]
        return round(int(kibibytes) * 1024 / 1e6)


@contextmanager
def run_server(database: Path, *options: str) -> Iterator[Server]:
    command = [*DATASETTE, str(database), "--port", "0", *options]
    with (
        subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as server,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            lines = (re.search(r"http://[\d.:]+", line) for line in server.stderr)
            address = next(filter(None, lines))[0]
            reader.submit(server.stderr.read)  # so that the server never waits on a full pipe
            yield Server(f"{address}/{database.stem}", Path(f"/proc/{server.pid}"))
        finally:
            server.terminate()
