import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sqlite_utils import Database
from support.images import DEMO_IMAGES
from support.serving import serve
from support.shop import make_shop


@pytest.fixture
def db():
    database = Database(memory=True)
    yield database
    database.close()


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The demo's database and configuration, built as `make demo` builds them."""
    directory = tmp_path_factory.mktemp("demo")
    for file in DEMO_IMAGES.parent.glob("*.yml"):
        shutil.copy(file, directory)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        [DEMO_IMAGES.parent / "build.sh", directory / "demo.db"],
        check=True,
        env={**os.environ, "PATH": path},
    )
    return directory


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    """The database of `support.shop`, for tests that only read it."""
    return make_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def shop(shop_file):
    return serve(shop_file)
