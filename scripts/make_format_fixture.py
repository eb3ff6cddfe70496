"""Make the small database, and its recorded results, that pin the present storage format.

python -m scripts.make_format_fixture

This writes tests/fixtures/format-N.db and format-N.json. Run it just before a format is released,
and never afterwards. The images and the first queries are those of the fixture of format 1.
"""

import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from sqlite_utils import Database

from datasette_colorhist import Collection

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
HITS_SQL = "select json_extract(value, '$.key'), json_extract(value, '$.score') from json_each({})"
QUERIES = [
    *json.loads((FIXTURES / "format-1.json").read_text("utf-8")),
    HITS_SQL.format("colorhist_like('images', 3, 5, 'palette')"),
    HITS_SQL.format("colorhist_like('images', 3, 5, 'layout')"),
    HITS_SQL.format("colorhist_like('images', 5, 5, 'copy')"),
    "select id, color_name, hue, lightness, colorfulness, _width, _height, _bytes"
    " from images_colorhist order by id",
    "select id, copy_group, copy_rank, copy_differences from images_colorhist_copies order by id",
    "select palette_similarity(swatches, swatches_from_image(content)) > 0.99,"
    " layout_similarity(layout, layout_from_image(content)) > 0.99"
    " from scans join scans_colorhist using (book, page)",
]


def populate_database(db: Database, old: Database, directory: Path) -> None:
    """Index a directory that has one empty file and one copy, and a table of blobs."""
    directory.mkdir()
    names = [row["name"] for row in old["images"].rows]
    for name in names[:-1]:
        if name == "empty.jpg":
            (directory / name).touch()
        else:
            shutil.copy(ROOT / "demo_db" / "images" / name, directory)
    shutil.copy(directory / names[4], directory / "second-print.jpg")
    images = Collection(db, "images")
    images.ingest(directory, hist=["lab:2x16x16"], thumbnail_size=48)
    images.duplicates(silent=True)
    db["scans"].insert_all(old["scans"].rows, pk=("book", "page"))
    Collection(db, "scans").ingest(blob_column="content", grid="4x4", thumbnail_size=16)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Database(shutil.copy(FIXTURES / "format-1.db", scratch))) as old,
        closing(Database(Path(scratch, "new.db"))) as db,
    ):
        populate_database(db, old, Path(scratch, "pictures"))
        db.executescript("pragma page_size = 1024; vacuum")  # small pages make a small file
        [(version,)] = db.execute("select distinct format_version from colorhist_tables")
        records = ",\n".join(
            f" {json.dumps(query)}:\n  {json.dumps(db.execute(query).fetchall())}"
            for query in QUERIES
        )
        shutil.copy(Path(scratch, "new.db"), FIXTURES / f"format-{version}.db")
        (FIXTURES / f"format-{version}.json").write_text(f"{{\n{records}\n}}\n", "utf-8")


if __name__ == "__main__":
    main()
