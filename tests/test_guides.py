"""The tutorial, the recipes and the guide to publishing work from top to bottom.

A reader runs each `sh`, `python` and `sql` block, and sees the `text` block that follows it. They
save a block where the page says "Save this as `NAME`", and open each address on port 8001.
"""

import asyncio
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, chdir, redirect_stdout
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner
from datasette import cli as datasette_cli
from datasette.app import Datasette
from sqlite_utils.cli import cli as sqlite_utils_cli
from support.images import ROOT
from support.serving import get, get_card_keys, get_json_keys

DOCS = ROOT / "docs"
GUIDES = ["tutorial.md", *sorted(f"recipes/{path.name}" for path in DOCS.glob("recipes/*.md"))]
STEP = re.compile(
    r"(?P<prose>.*?)"
    r"(?:^```(?P<language>\w+)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?|\Z)",
    re.M | re.S,
)
# These install software or need a cloud.
NOT_RUN = ("python3 -m venv", "source", "pip install", "jupyter", "gcloud")
DECIMAL = re.compile(r"\d+\.\d+")
SCORE_TOLERANCE = 0.03


def parse_commands(code):
    """The words of each command, which may run on after a backslash or inside quotation marks."""
    lines = re.findall(r"""(?:\\\n|"[^"]*"|'[^']*'|[^\n"'])+""", code)
    return [shlex.split(line.replace("\\\n", "")) for line in lines]


def assert_same_output(printed, shown):
    """Folders, times and sizes may differ, and scores by a little."""
    printed, shown = (
        " ".join(re.sub(r"(?<!\S)(/|…)\S+|\d+\.\d (s|KB)\b", "…", text).split())
        for text in (printed, shown)
    )
    assert DECIMAL.sub("#", printed) == DECIMAL.sub("#", shown)
    scores, expected = (list(map(float, DECIMAL.findall(text))) for text in (printed, shown))
    assert scores == pytest.approx(expected, abs=SCORE_TOLERANCE)


class Reader:
    """Follows a page. Datasette is started as the page says, but listens on no port."""

    def __init__(self, monkeypatch, stack):
        self.stack = stack
        self.datasette = None
        self.image_server = "127.0.0.1:8002"
        self.image = None
        self.variables = {}
        original = Datasette.app

        def app(datasette):
            self.datasette = datasette
            return original(datasette)

        monkeypatch.setattr(Datasette, "app", app)
        monkeypatch.setattr("uvicorn.run", lambda *arguments, **options: None)
        monkeypatch.setattr("uvicorn.Server.serve", lambda *arguments, **options: asyncio.sleep(0))

    def follow(self, page):
        for step in STEP.finditer((DOCS / page).read_text("utf-8")):
            self.open_addresses(step["prose"])
            if name := re.search(r"save\sthis\sas\s`(.*?)`", step["prose"], re.I):
                Path(name[1]).write_text(step["code"], "utf-8")
                self.open_addresses(step["code"])
            elif step["language"]:
                printed = getattr(self, step["language"])(step["code"])
                if step["output"]:
                    assert_same_output(printed, step["output"])

    def get(self, path, **options):
        return asyncio.run(get(self.datasette, path, follow_redirects=True, **options))

    def open_addresses(self, text):
        for path in re.findall(r'http://127\.0\.0\.1:8001(/[^\s>"]*)', text):
            response = self.get(path)
            assert response.status_code == 200, path
            if search := re.search(r"/-/colorhist(\.json)?(\?|$)", path):
                assert (get_json_keys if search[1] else get_card_keys)(response), path

    def sh(self, code):
        """What the last command printed."""
        code = code.replace("127.0.0.1:8002", self.image_server)
        return [self.run(words) for words in parse_commands(code)][-1]

    def run(self, words):
        if " ".join(words).startswith(NOT_RUN):
            return ""
        match words:
            case ["cd", folder]:
                os.chdir(folder)
            case ["python", "demo_db/iiif_server.py" as script]:
                self.start_image_server(runpy.run_path(str(ROOT / script))["Handler"])
            case ["pip", "wheel", *_, "--wheel-dir", wheel_directory, _]:
                Path(wheel_directory).mkdir()
            case ["docker", "build", *_, context_directory]:
                self.image = Path(context_directory).absolute()
            case ["docker", "run", *_]:
                self.run_image()
            case ["datasette" | "sqlite-utils" as program, *arguments]:
                cli = datasette_cli.cli if program == "datasette" else sqlite_utils_cli
                result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
                assert result.exit_code == 0, (words, result.output)
                return result.output
            case _:
                subprocess.run(words, check=True)
        return ""

    def start_image_server(self, handler):
        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        handler.log_message = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.stack.callback(server.shutdown)
        self.image_server = f"127.0.0.1:{server.server_port}"

    def run_image(self):
        """Run the Dockerfile's Datasette commands among the files that would be in the image."""
        dockerfile = (self.image / "Dockerfile").read_text("utf-8")
        dockerfile = dockerfile.replace("$PORT", "8001").replace(" -i ", f" -i {self.image}/")
        dockerfile = dockerfile.replace("\\\n", "")
        with chdir(self.image):
            for command in re.findall(r"^(?:RUN|CMD exec) (datasette .*)", dockerfile, re.M):
                self.run(shlex.split(command))

    def python(self, code):
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, self.variables)
        return printed.getvalue()

    def sql(self, code):
        database = self.datasette.get_database().name
        response = self.get(f"/{database}.csv", params={"sql": code})
        assert response.status_code == 200, response.text
        return response.text.replace(",", " ")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """Someone in a fresh clone, with the environment active."""
    ignored = shutil.ignore_patterns("demo.db*")
    shutil.copytree(ROOT / "demo_db", tmp_path / "demo_db", ignore=ignored)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with ExitStack() as stack:
        yield Reader(monkeypatch, stack)


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_can_be_followed(page, reader):
    reader.follow(page)


def test_publishing_gives_away_nothing_private(reader):
    reader.follow("publishing.md")
    packaged = {path.name for path in reader.image.iterdir()}
    assert packaged == {"Dockerfile", "inspect-data.json", "metadata.yml", "public.db", "wheels"}
    required_python = re.search(r"python_requires = >=(\S+)", (ROOT / "setup.cfg").read_text())[1]
    assert f"FROM python:{required_python}-" in (reader.image / "Dockerfile").read_text()
    assert b"NASA" in Path("work.db").read_bytes()
    for secret in (b"NASA", bytes(Path.cwd().parent)):
        assert secret not in (reader.image / "public.db").read_bytes()
    # The page ends by serving work.db, in which only `images` is open.
    for path in ("/notes", "/notes_fts", ".db", "?sql=select+1", "/images?_where=1"):
        assert reader.get(f"/work{path}").status_code == 403, path
    reader.run_image()
    for path in ("/public.db", "/public?sql=select+1"):
        assert reader.get(path).status_code == 403, path
