"""Ingest beside OpenCV and beside decoding alone; re-runs; memory; size. Prints Markdown.

python -m benchmarks.ingest CAMERA_DIR SMALL_JPEG_DIR [PRODUCT_DIR]

CAMERA_DIR holds camera JPEGs and HEICs. PNGs are made from its JPEGs. PRODUCT_DIR holds JPEGs of
products on plain backdrops, which take longer to describe. Files are repeated, through links, to
fill a run, and are read from the page cache.
"""

import argparse
import io
import multiprocessing
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import pillow_heif
from PIL import Image

from datasette_colorhist.cli.ingest import ingest
from datasette_colorhist.ingest.workers import count_available_cores

ROUNDS = 5
# A process of its own, so that the peak is not inherited from this one.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# The command, then how many images its main process opened and how many workers it started.
AUDITED_INGEST = """
import sys
from datasette_colorhist.cli.ingest import ingest
from datasette_colorhist.ingest.processes import fork_server
events = []
def watch(event, arguments):
    if event == "socket.connect" or (event == "open" and str(arguments[0]).endswith(".png")):
        events.append(event)
sys.addaudithook(watch)
ingest(sys.argv[1:], standalone_mode=False)
fork_server._stop()  # waits for it, so that the workers count towards RUSAGE_CHILDREN
print(events.count("open"), events.count("socket.connect"))
"""


def describe_with_opencv(path: Path, flag: int = cv2.IMREAD_COLOR) -> None:
    image = cv2.imread(str(path), flag)
    for converted, bins, top in (
        (image, [8, 8, 8], 256),
        (cv2.cvtColor(image, cv2.COLOR_BGR2HSV), [18, 3, 3], 180),
        (cv2.cvtColor(image, cv2.COLOR_BGR2Lab), [8, 8, 8], 256),
    ):
        cv2.calcHist([converted], [0, 1, 2], None, bins, [0, top, 0, 256, 0, 256])
    scale = 256 / max(image.shape)
    cv2.imencode(".jpg", cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def decode_only(path: Path) -> None:
    with Image.open(path) as image:
        image.draft(None, tuple(side * 256 // max(image.size) for side in image.size))
        image.load()


def start_baseline_worker() -> None:
    cv2.setNumThreads(1)
    pillow_heif.register_heif_opener()


def run_baseline(work: Callable[[Path], None], directory: Path, workers: int) -> None:
    files = sorted(directory.iterdir())
    # Many quick files go in large chunks, or the messages would slow the baseline.
    chunk = max(len(files) // (workers * 64), 2)
    with multiprocessing.Pool(workers, start_baseline_worker) as pool:
        pool.map(work, files, chunk)


def run_ingest(directory: Path, workers: int) -> Path:
    database = directory.with_suffix(".db")
    database.unlink(missing_ok=True)
    arguments = [str(database), str(directory), f"--workers={workers}", "--silent"]
    ingest(arguments, standalone_mode=False)
    return database


def link_files(files: list[Path], count: int, directory: Path) -> Path:
    directory.mkdir()
    sample = files[:: max(len(files) // count, 1)]
    for number, file in enumerate(islice(cycle(sample), count)):
        (directory / f"{number:05}{file.suffix}").symlink_to(file.resolve())
    return directory


def measure_rates(
    directory: Path, runs: dict[str, tuple[Callable[..., object], int]]
) -> dict[str, float]:
    """Return each run's images per second: the median of interleaved rounds."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, (run, workers) in runs.items():
            time.sleep(0.2)  # for any threads of the previous run to become idle
            started = time.perf_counter()
            run(directory, workers)
            seconds[name].append(time.perf_counter() - started)
    count = len(list(directory.iterdir()))
    return {name: count / statistics.median(times) for name, times in seconds.items()}


def report_speed(
    camera: Path, small: Path, products: Path | None, scratch: Path, workers: int
) -> None:
    jpegs, heics = list_files(camera, ".jpg", ".jpeg"), list_files(camera, ".heic")
    pngs = [scratch / f"{number}.png" for number in range(len(jpegs))]
    for jpeg, png in zip(jpegs, pngs, strict=True):
        with Image.open(jpeg) as image:
            image.thumbnail((1600, 1600))
            image.save(png)
    basic_runs = {"Ingest": (run_ingest, workers)}
    basic_runs["Decoding alone"] = partial(run_baseline, decode_only), workers
    opencv_runs = {**basic_runs, "OpenCV": (partial(run_baseline, describe_with_opencv), workers)}
    reduced = partial(run_baseline, partial(describe_with_opencv, flag=cv2.IMREAD_REDUCED_COLOR_8))
    all_runs = {
        **opencv_runs,
        "OpenCV, reduced": (reduced, workers),
        "Ingest, 1 worker": (run_ingest, 1),
    }
    print(
        format_row(f"Images a second, {workers} workers", *all_runs),
        format_row(*["---"] * 6),
        sep="\n",
    )
    for name, files, files_per_worker, runs in [
        ("Camera JPEG", jpegs, 54, all_runs),
        ("Small JPEG", list_files(small, ".jpg", ".jpeg"), 1000, opencv_runs),
        (
            "Product JPEG",
            list_files(products, ".jpg", ".jpeg") if products else [],
            1000,
            opencv_runs,
        ),
        ("PNG, 1,600 px", pngs, 18, opencv_runs),
        ("HEIC", heics, 3, basic_runs),
    ]:
        if files:
            rates = measure_rates(
                link_files(files, files_per_worker * workers, scratch / name), runs
            )
            cells = [
                f"{rates[run]:.1f} ({rates['Ingest'] / rates[run]:.2f}x)" if run in rates else ""
                for run in list(all_runs)[1:]
            ]
            print(format_row(name, f"{rates['Ingest']:.1f}", *cells), flush=True)
    print("\nIn brackets: ingest's speed over that column's.\n")


def report_size(directories: list[Path], scratch: Path, workers: int) -> None:
    print(
        format_row("Bytes an image", "Images", "Descriptors", "Thumbnails"),
        format_row(*["---"] * 4),
        sep="\n",
    )
    for number, directory in enumerate(directories):
        files = list_files(directory, ".jpg", ".jpeg")
        count = max(len(files), 20 * 9)  # enough that the tables' first pages do not count
        database = run_ingest(link_files(files, count, scratch / f"size{number}"), workers)
        sql = (
            "select sum(pgsize) / ? from dbstat join sqlite_master using (name) where tbl_name = ?"
        )
        with closing(sqlite3.connect(database)) as conn:
            sizes = [
                conn.execute(sql, [count, table]).fetchone()[0]
                for table in ("images_colorhist", "images_colorhist_thumbs")
            ]
        print(format_row(directory.name, *(f"{n:,}" for n in (len(files), *sizes))), flush=True)
    print()


def report_scale(max_files: int, scratch: Path, workers: int) -> None:
    headings = "Files", "First run, MB", "Re-run, MB", "Re-run, µs a file", "Images opened, workers"
    print(format_row(*headings), format_row(*["---"] * 5), sep="\n")
    content = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(content, "PNG")
    for count in (max_files // 10, max_files):
        directory = scratch / f"many{count}"
        for number in range(count):
            file = directory / f"album {number // 500:03}" / f"IMG_{number:06}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.getvalue())
        arguments = [f"{directory}.db", str(directory), f"--workers={workers}", "--silent"]
        first, *_ = measure_ingest(arguments)
        rerun, seconds, opened = measure_ingest(arguments)
        cells = f"{count:,}", f"{first:.0f}", f"{rerun:.0f}", f"{seconds / count * 1e6:.0f}", opened
        print(format_row(*cells), flush=True)
    print("\nMemory is the peak of the largest process. A re-run's time includes starting Python.")


def measure_ingest(arguments: list[str]) -> tuple[float, float, str]:
    """Return a run's peak megabytes, its seconds, and its counts of images opened and workers."""
    command = [sys.executable, "-c", PEAK_MEMORY, sys.executable, "-c", AUDITED_INGEST, *arguments]
    started = time.perf_counter()
    opened, forks, peak = subprocess.check_output(command, text=True).split()
    megabytes = int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6
    return megabytes, time.perf_counter() - started, f"{opened}, {forks}"


def list_files(directory: Path, *suffixes: str) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in suffixes)


def format_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("camera", type=Path, help="a directory of camera JPEGs and HEICs")
    parser.add_argument("small", type=Path, help="a directory of small JPEGs")
    parser.add_argument("products", type=Path, nargs="?", help="a directory of JPEGs of products")
    parser.add_argument("--workers", type=int, default=count_available_cores())
    parser.add_argument("--files", type=int, default=100_000, help="for re-runs and memory")
    parser.add_argument("--only", choices=["speed", "size", "scale"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "speed": partial(report_speed, arguments.camera, arguments.small, arguments.products),
            "size": partial(report_size, [arguments.camera, arguments.small]),
            "scale": partial(report_scale, arguments.files),
        }
        for part, report in parts.items():
            if arguments.only in (None, part):
                report(Path(name), arguments.workers)


if __name__ == "__main__":
    main()
