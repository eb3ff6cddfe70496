"""Use the installed package as a new user would. Run it with a clean environment's Python."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from datasette.app import Datasette

import datasette_colorhist

CHECKOUT = Path(__file__).resolve().parent.parent
INSTALLED = Path(datasette_colorhist.__file__).parent


def run(program, *arguments):
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_files():
    assert INSTALLED.is_relative_to(sys.prefix), f"{INSTALLED} is not the installed package"
    source = CHECKOUT / INSTALLED.name
    for path in source.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            assert (INSTALLED / path.relative_to(source)).is_file(), f"{path} is not packaged"


def check_commands(folder, database):
    for label in ("met", "nasa"):
        (folder / "photos" / label).mkdir(parents=True)
        for image in sorted(CHECKOUT.glob(f"demo_db/images/{label}-*"))[:4]:
            shutil.copy(image, folder / "photos" / label)
    run("datasette", "colorhist", "ingest", database, folder / "photos", "--silent")

    sql = (
        "select sum(hist_intersect(lab, lab)) as total, colorhist_like('images', 1, 3) as hits "
        "from images_colorhist"
    )
    [row] = json.loads(run("sqlite-utils", "query", database, sql))
    assert row["total"] == 8 and len(json.loads(row["hits"])) == 3, row

    report = folder / "report.html"
    run("sqlite-utils", "colorhist", "evaluate", database, "--label", "folder", "--report", report)
    assert "<svg" in report.read_text(encoding="utf-8")


async def check_pages(database):
    datasette = Datasette([str(database)])
    await datasette.invoke_startup()

    async def get(path):
        response = await datasette.client.get(path)
        assert response.status_code == 200, f"{path} gave {response.status_code}"
        return response

    assert "/photos/images/-/colorhist" in (await get("/-/colorhist")).text
    assert "colorhist?_like=1" in (await get("/photos/images")).text
    assert len((await get("/photos/images/-/colorhist.json?_like=1")).json()["results"]) == 7
    page = (await get("/photos/images/-/colorhist?_color=blue")).text
    paths = set(re.findall(r'(?:href|src)="(/[^"]*(?:static-plugins|/thumbnail/)[^"]*)"', page))
    for kind in (".css", ".js", "/thumbnail/"):
        assert any(kind in path for path in paths), f"the search page has no {kind}"
    for path in paths:
        await get(path)


if __name__ == "__main__":
    check_files()
    with tempfile.TemporaryDirectory() as scratch:
        check_commands(Path(scratch), Path(scratch) / "photos.db")
        asyncio.run(check_pages(Path(scratch) / "photos.db"))
    print("ok")
