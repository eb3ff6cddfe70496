"""Time naming a product against a colour book, with `palette_match` and by the nearest chip.

python -m benchmarks.color_books
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from sqlite_utils import Database

from datasette_colorhist import Collection

CHIP_COUNT = 1_500
IMAGES = Path(__file__).parent.parent / "demo_db" / "images"
# The expression that names a row of `images_colorhist`, and the number of rows to time it on.
QUERIES = {
    "palette_match": (
        "(select max(palette_match(swatches, color)) from colorhist_colors)",
        3,
    ),
    "colorhist_nearest_color": (
        "colorhist_nearest_color('chips', json_extract(palette, '$[0].hex'))",
        2_000,
    ),
}


def measure_seconds(db: Database, expression: str, row_count: int) -> float:
    """Return the CPU time for each row, after one row that loads the book."""
    sql = f"select {expression} from products limit ?"
    db.execute(sql, [1]).fetchall()
    start = time.process_time()
    rows = db.execute(sql, [row_count]).fetchall()
    return (time.process_time() - start) / len(rows)


def main() -> None:
    colors = np.random.default_rng(0).integers(2**24, size=CHIP_COUNT)
    with tempfile.TemporaryDirectory() as directory, Database(Path(directory) / "shop.db") as db:
        file = Path(directory) / "chips.csv"
        file.write_text("".join(f"Chip {n},#{color:06x}\n" for n, color in enumerate(colors)))
        Collection(db).import_colors(file)
        Collection(db).ingest(*sorted(IMAGES.glob("*.jpg"))[:20], silent=True)
        db.execute(
            "create table products as select swatches, palette "
            "from colorhist_colors, images_colorhist limit 2000"
        )
        seconds = {name: measure_seconds(db, *query) for name, query in QUERIES.items()}
    for name, value in seconds.items():
        print(f"{name}: {1000 * value:.3f} ms a product")
    print(f"Ratio: {seconds['palette_match'] / seconds['colorhist_nearest_color']:,.0f}")


if __name__ == "__main__":
    main()
