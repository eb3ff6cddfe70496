"""The manual's examples run, and it mentions everything that users can type."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from datasette.cli import cli as datasette_cli
from sqlite_utils import Database
from sqlite_utils.cli import cli as sqlite_utils_cli
from support.image_site import serve_image_site
from support.images import DEMO_IMAGES, ROOT
from support.serving import get, post, serve

from datasette_colorhist import sql
from datasette_colorhist.cli import colorhist
from datasette_colorhist.color.spec import SPACES
from datasette_colorhist.search.methods.registry import METHODS
from datasette_colorhist.search.options import OPTIONS
from datasette_colorhist.web.request.parameters import PLUGIN_PARAMETERS

DOCS = ROOT / "docs"
# The examples of these, and of the recipes, are run by test_guides.py.
GUIDES = ("tutorial.md", "gallery.md", "publishing.md")
PAGES = {
    path.name: path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
    if path.name not in GUIDES
}
PROGRAMS = ("datasette colorhist", "sqlite-utils")
IMAGES = sorted(DEMO_IMAGES.iterdir())


def list_examples(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", PAGES[page], re.M | re.S)


def list_commands(page, *programs):
    lines = "".join(list_examples(page, "sh", "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(programs)]


def run(program, *arguments):
    cli = datasette_cli if program == "datasette" else sqlite_utils_cli
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.output)


@pytest.fixture
def home(demo_directory, tmp_path, monkeypatch):
    """A folder with all that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo_directory / "demo.db", tmp_path)
    Path("images").symlink_to(DEMO_IMAGES)
    for number, image in enumerate(IMAGES[:6]):
        for directory in (f"Pictures/{number % 2}", f"wang/{number % 2}", "media"):
            Path(directory).mkdir(parents=True, exist_ok=True)
            shutil.copy(image, directory)
    Path("ratings.csv").write_text("a,b,rating\n1,2,5\n1,3,2\n2,3,1\n")
    Path("paints.csv").write_text("name,hex\nHarbour Blue,#3d4e57\n")
    run("sqlite-utils", "insert-files", "files.db", "files", "media")
    with serve_image_site() as site:
        site.answers["/1/full/!400,400/0/default.jpg"] = [(200, {}, IMAGES[0].read_bytes())]
        for file, table, row in [
            ("shop.db", "products", {"photo": IMAGES[0].name}),
            ("museum.db", "objects", {"image_url": f"{site.url}/1/info.json"}),
        ]:
            with closing(Database(file)) as db:
                db[table].insert({"id": 1, **row}, pk="id")
        yield tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page, *PROGRAMS)])
def test_commands_run(page, home):
    run("datasette", "colorhist", "ingest", "photos.db", "Pictures")
    for words in list_commands(page, *PROGRAMS):
        run(*(word.removeprefix("~/").removeprefix("/srv/") for word in words))


@pytest.mark.parametrize("query", [query for page in PAGES for query in list_examples(page, "sql")])
def test_sql_runs(query, demo_directory):
    with closing(Database(demo_directory / "demo.db")) as db:
        rows = db.execute(query).fetchall()
    assert (rows and rows[0][0] not in (None, "[]")) or "_errors" in query


@pytest.mark.parametrize(
    "program", [item for page in PAGES for item in list_examples(page, "python")]
)
def test_programs_run(program, home):
    subprocess.run([sys.executable, "-c", program.replace("~/", "")], check=True)


@pytest.mark.parametrize(
    "words", [words for page in PAGES for words in list_commands(page, "curl")]
)
async def test_requests_succeed(words, demo_directory):
    demo = serve(config_dir=demo_directory)
    path = words[1].removeprefix("localhost:8001")
    if "-F" in words:
        field, _, file = words[-1].partition("=@")
        response = await post(demo, path, files={field: (ROOT / file).read_bytes()})
    else:
        response = await get(demo, path)
    assert response.json()["results"]


def iter_public_names():
    with closing(Database(memory=True)) as db:
        yield from (f"`{name}(" for name in [*sql.build_functions(db.conn, 1), "hist_mean"])
    yield from (f"`{name}`" for name in [*OPTIONS, *METHODS, *SPACES])
    yield from (f"`{name}" for name in PLUGIN_PARAMETERS if name[1:] not in OPTIONS)
    yield from ("`max_upload_mb`", "`max_megapixels`")


def test_everything_is_documented():
    manual = "".join(PAGES.values())
    assert [name for name in iter_public_names() if name not in manual] == []


@pytest.mark.parametrize("name", colorhist.commands)
def test_every_command_and_option_is_documented(name):
    introduction, *sections = PAGES["commands.md"].split("\n## ")
    [section] = [item for item in sections if item.startswith(f"`{name}`")]
    assert f"datasette colorhist {name} " in section
    documented = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", introduction + section))
    if name == "search":
        shared = re.findall(r"`(\w+)`", PAGES["searching.md"])
        documented |= {f"--{word.replace('_', '-')}" for word in shared}
    options = [item for item in colorhist.commands[name].params if isinstance(item, click.Option)]
    assert {flag for item in options for flag in item.opts + item.secondary_opts} <= documented


@pytest.mark.parametrize(
    "path",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))],
    ids=lambda path: path.name,
)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text("utf-8"))
    for target, anchor in links:
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", item.lower()).replace(" ", "-") for item in headings]
            assert anchor in slugs, (target, anchor)
