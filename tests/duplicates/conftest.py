import pytest
from support.copies import Library, load_photo
from support.images import DEMO_IMAGES


@pytest.fixture(scope="session")
def others():
    """Images of which no test makes copies."""
    return [load_photo(path.stem) for path in sorted(DEMO_IMAGES.glob("met-*.jpg"))]


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path / "library.db")
