"""The server's peak memory under concurrent image requests, with default settings.

    python -m benchmarks.memory DIRECTORY [--rounds 2] [--only PATTERN]

It fills DIRECTORY with the costliest images of each format that the limits let in, and some that
they refuse. Any other images in DIRECTORY are used too. Then it starts one Datasette, and sends
each image as eight uploads and as eight SQL calls on a blob, and then rounds of all of them mixed.
Last come forty requests at once for each route, from clients that read, stall or disconnect.
It reads the peak from /proc, so it needs Linux. It fails if the peak passes 512 MB.
"""

import argparse
import json
import random
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from .server import DATASETTE, Server, run_server
from .timing import print_table

CLIENTS = 8
ROUTE_CLIENTS = 40
STALL_SECONDS = 10
LIMIT_MB = 512
DEMO_IMAGES = Path(__file__).parents[1] / "demo_db" / "images"
SQL = "select length(hist_from_image(content)) from files where name = :name"
# The rows of the indexed tables `blobs` and `paths`, from key 1. The first is 37 MB.
INDEXED_NAMES = ("12mp.png", "50mp.jpg", "24mp.heic", "42mp-progressive-444.jpg")
ROUTES = [
    *(f"/blobs/-/colorhist/original/{key}" for key in (1, 2, 3)),
    "/paths/-/colorhist/original/1",
    "/blobs/-/colorhist/thumbnail/1",
    "/blobs/-/colorhist/picture/1",
    "/blobs/-/colorhist/why/1?_like=2",
    "/blobs/-/colorhist/overview",
    "/blobs/-/colorhist/duplicates",
    "/blobs/-/colorhist.csv?_like=1",
    "/blobs/-/colorhist?_color=brown",
    "/images/-/colorhist?_color=brown&_size=max",
]


def create_photo(megapixels: float, mode: str = "RGB", grain: int = 0) -> Image.Image:
    """Return a 4:3 photo. `grain` adds noise, to make its file as large as a camera's."""
    height = round((megapixels * 1e6 * 3 / 4) ** 0.5 / 2) * 2
    with Image.open(DEMO_IMAGES / "coffee.jpg") as photo:
        image = photo.resize((round(height * 2 / 3) * 2, height), Image.Resampling.NEAREST)
    if grain:
        noise = np.random.default_rng(0).integers(0, grain, (height, image.width, 3), np.uint8)
        image = Image.fromarray(np.minimum(np.asarray(image), 255 - grain) + noise)
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image.convert(mode)


def build_rotated_exif() -> bytes:
    tags = Image.Exif()
    tags[274] = 6
    return tags.tobytes()


def make_writer(
    megapixels: float, mode: str = "RGB", grain: int = 0, **options: object
) -> Callable:
    return lambda path: create_photo(megapixels, mode, grain).save(path, **options)


def write_phone_heic(megapixels: float, path: Path) -> None:
    """Write a tiled, rotated HEIC with no preview, so that it is decoded in full."""
    pillow_heif.from_pillow(create_photo(megapixels)).save(
        path,
        tile_size=512,
        chroma=420,
        exif=build_rotated_exif(),
        enc_params={"preset": "ultrafast"},
    )


def write_one_strip_tiff(megapixels: float, kind: str, path: Path) -> None:
    samples = np.asarray(create_photo(megapixels)).astype(kind)
    samples *= 257 if kind == "uint16" else 1
    tifffile.imwrite(path, samples, photometric="rgb", compression="zlib", rowsperstrip=10**6)


IMAGES: dict[str, Callable[[Path], None]] = {
    "small.webp": make_writer(0.8),
    "small.png": make_writer(1.8, "RGBA"),
    "50mp.jpg": make_writer(50, grain=24, quality=95, exif=build_rotated_exif()),
    "50mp-progressive.jpg": make_writer(50, grain=12, quality=90, progressive=True),
    "42mp-progressive-444.jpg": make_writer(42, progressive=True, subsampling=0),
    "31mp-progressive-cmyk.jpg": make_writer(31, "CMYK", progressive=True),
    "12mp.png": make_writer(12, grain=24, compress_level=1),
    "55mp-alpha-turned.png": make_writer(55, "RGBA", exif=build_rotated_exif(), compress_level=3),
    "12mp.heic": partial(write_phone_heic, 12),
    "24mp.heic": partial(write_phone_heic, 24),
    "48mp.heic": partial(write_phone_heic, 48.8),
    "13mp.webp": make_writer(13, "RGB", method=0),
    "25mp.avif": make_writer(25, speed=10),
    "63mp.gif": make_writer(63, "L", disposal=2, transparency=0),
    "24mp-16-bit.tif": partial(write_one_strip_tiff, 24, "uint16"),
    "5mp-float.tif": partial(write_one_strip_tiff, 5, "float32"),
    "8mp-one-resolution.jp2": make_writer(8, num_resolutions=1, quality_layers=[200]),
    "refused-62mp.webp": make_writer(62, method=0, quality=0),
    "refused-thread.png": lambda path: Image.new("1", (1, 60_000_000)).save(path),
    "refused-cut-short.png": lambda path: path.write_bytes(
        path.with_name("55mp-alpha-turned.png").read_bytes()[:-5000]
    ),
}


@contextmanager
def serve_files(files: list[Path]) -> Iterator[Server]:
    """Serve the demo's images, `files` as blobs, and some of them as indexed blobs and paths."""
    with tempfile.TemporaryDirectory() as directory:
        database = Path(directory, "data.db")
        ingest = [*DATASETTE, "colorhist", "ingest", str(database), str(DEMO_IMAGES)]
        subprocess.run(ingest, check=True, capture_output=True)
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("create table files (name text primary key, content blob)")
            iter_rows = ((file.name, file.read_bytes()) for file in files)
            connection.executemany("insert into files values (?, ?)", iter_rows)
            indexed = [(name, str(files[0].absolute().with_name(name))) for name in INDEXED_NAMES]
            connection.execute("create table paths (id integer primary key, name, path)")
            connection.executemany("insert into paths (name, path) values (?, ?)", indexed)
            connection.execute("create table blobs (id integer primary key, content blob)")
            connection.execute("insert into blobs select id, content from paths natural join files")
        for options in (
            ["--table", "blobs", "--blob-column", "content"],
            ["--table", "paths", "--path-column", "path", "--root", str(files[0].parent)],
        ):
            subprocess.run([*ingest[:-1], *options], check=True, capture_output=True)
        metadata = Path(directory, "metadata.json")
        metadata.write_text(json.dumps({"plugins": {"datasette-colorhist": {"originals": True}}}))
        with run_server(database, "--metadata", str(metadata)) as server:
            yield server


def upload(address: str, file: Path) -> int:
    with file.open("rb") as content:
        url = f"{address}/images/-/colorhist.json"
        return httpx.post(url, files={"image": content}, timeout=None, trust_env=False).status_code


def call_sql(address: str, file: Path) -> int:
    query = {"sql": SQL, "name": file.name}
    return httpx.get(
        f"{address}.json", params=query, timeout=None, follow_redirects=True, trust_env=False
    ).status_code


def download(url: str, stall_seconds: float | None = 0) -> int:
    """GET `url`. After the status line, stall for `stall_seconds`, or disconnect if it is None."""
    parts = urlsplit(url)
    target = url.removeprefix(f"http://{parts.netloc}")
    with socket.create_connection((parts.hostname, parts.port)) as connection:
        connection.sendall(f"GET {target} HTTP/1.0\r\nHost: {parts.netloc}\r\n\r\n".encode())
        status = int(connection.recv(12, socket.MSG_WAITALL)[-3:])
        if stall_seconds is not None:
            time.sleep(stall_seconds)
            while connection.recv(2**20):
                pass
    return status


def measure(server: Server, requests: list[Callable[[], int]]) -> tuple[str, int]:
    """Send `requests` concurrently. Return the status counts and the server's peak in MB."""
    server.reset_peak_memory()
    with ThreadPoolExecutor(ROUTE_CLIENTS) as clients:
        statuses = Counter(clients.map(lambda request: request(), requests))
    summary = ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items()))
    return summary, server.read_peak_mb()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=2, help="of the mixed requests")
    parser.add_argument("--only", default="", help="a regular expression for the trials to run")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for name, make in IMAGES.items():
        if not (arguments.directory / name).exists():
            make(arguments.directory / name)
    files, peaks = sorted(arguments.directory.iterdir()), []

    def iter_rows(server: Server) -> Iterator[list[object]]:
        address = server.database_url
        kinds = {"uploads": upload, "SQL": call_sql}
        requests_by_name = {
            f"{file.name}, {file.stat().st_size / 1e6:.1f} MB, {kind}": partial(send, address, file)
            for file in files
            for kind, send in kinds.items()
        }
        trials = {name: [request] * CLIENTS for name, request in requests_by_name.items()}
        for number in range(arguments.rounds):
            mixed = random.Random(number).sample(
                list(requests_by_name.values()), len(requests_by_name)
            )
            trials[f"all mixed, round {number + 1}"] = mixed
        # SQL calls hold their blobs while they wait, so this is the worst order.
        costliest = partial(upload, address, arguments.directory / "42mp-progressive-444.jpg")
        largest = partial(call_sql, address, arguments.directory / "12mp.png")
        trials["costliest uploads, with the largest blobs waiting"] = [costliest, largest] * CLIENTS
        downloads = {route: partial(download, address + route) for route in ROUTES}
        for route, request in downloads.items():
            trials[f"forty of {route}"] = [request] * ROUTE_CLIENTS
        for name, seconds in ("stall", STALL_SECONDS), ("disconnect", None):
            request = partial(downloads[ROUTES[0]], seconds)
            trials[f"forty of {ROUTES[0]} that {name}"] = [request] * ROUTE_CLIENTS
        trials["every route, with uploads and SQL"] = [costliest, largest, *downloads.values()] * 3
        # These leave freed blobs in the heap of every SQL thread during a large decode.
        hashing = [downloads[route] for route in ROUTES if "thumbnail" in route or "?" in route]
        trials["costliest uploads, with blobs being hashed"] = [costliest, largest, *hashing] * 4
        for name, requests in trials.items():
            if not re.search(arguments.only, name):
                continue
            statuses, peak = measure(server, requests)
            peaks.append(peak)
            yield [name, statuses, peak]

    with serve_files(files) as server:
        print_table("Peak resident memory", ["Requests", "Answers", "MB"], iter_rows(server))
    print(f"\nThe peak was {max(peaks)} MB, and the limit is {LIMIT_MB} MB.")
    sys.exit(max(peaks) > LIMIT_MB)


if __name__ == "__main__":
    main()
