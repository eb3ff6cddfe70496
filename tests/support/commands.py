"""Create small images and tables, and run the commands on them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner
from PIL import Image
from sqlite_utils import Database

from datasette_colorhist.cli import colorhist
from support.images import create_solid_pixels, encode_pixels

COLORS = {"red": (200, 20, 20), "green": (30, 160, 50), "blue": (20, 50, 210)}


def encode_color_image(color, format="BMP"):
    """Encode an 8x8 image. In BMP, every colour gives the same length."""
    return encode_pixels(Image.new("RGB", (8, 8), color), format)


def write_file(directory, name, content):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else encode_color_image(content))
    return path


class Db:
    def __init__(self, path):
        self.path = path

    @property
    def settings_file(self):
        return Path(f"{self.path}.colorhist.json")

    def run_command(self, command, arguments, code):
        result = CliRunner().invoke(
            colorhist, [command, str(self.path), *map(str, arguments)], catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result.output

    def ingest(self, *arguments, code=0):
        return self.run_command("ingest", ["--workers", 2, *arguments], code)

    def drop(self, table, code=0):
        return self.run_command("drop", ["--table", table], code)

    def read_status(self):
        return json.loads(self.run_command("status", ["--json"], 0))

    def read_counts(self):
        (report,) = self.read_status()
        return tuple(report[name] for name in ("indexed", "not_indexed", "failed", "skipped"))

    def execute_sql(self, sql, *parameters):
        with closing(sqlite3.connect(self.path)) as conn, conn:
            return conn.execute(sql, parameters).fetchall()

    def create_table(self, definition, *rows):
        self.execute_sql(f"create table t {definition}")
        for row in rows:
            self.execute_sql(f"insert into t values ({', '.join('?' * len(row))})", *row)

    def read_colors(self):
        return dict(
            self.execute_sql("select path, main_color from images join images_colorhist using (id)")
        )

    def read_serials(self, table="images"):
        return self.execute_sql(f"select _serial from {table}_colorhist order by 1")


def ingest(path, *arguments):
    Db(path).ingest(*arguments, "--workers", 1, "--silent")


def execute_script(path, script):
    with closing(Database(path)) as db:
        db.executescript(script)


def add_table(path, table, *options, pk="id"):
    """Index a new table of blobs: row 1 is red, row 2 green and row 3 blue."""
    with closing(Database(path)) as db:
        db[table].insert_all(
            (
                {"id": key, "name": name, "image": encode_pixels(create_solid_pixels(rgb))}
                for key, (name, rgb) in enumerate(COLORS.items(), 1)
            ),
            pk=pk,
        )
    ingest(path, "--table", table, "--blob-column", "image", *options)
