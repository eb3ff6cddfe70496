"""Test images, generated or read from the demo."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
DEMO_IMAGES = ROOT / "demo_db" / "images"
_SCRATCH = TemporaryDirectory(prefix="colorhist-tests-")


def encode_pixels(pixels, format="PNG", **options):
    """Encode `pixels`, of shape (height, width, 3 or 4), as an image file."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, format, **options)
    return file.getvalue()


def create_solid_pixels(rgb, size=(16, 16)):
    return np.full((*size, len(rgb)), rgb, np.uint8)


def generate_patchwork(random, size=(24, 24)):
    """Return noisy patches of colour, which fill from one histogram bin to hundreds."""
    colors = random.integers(0, 256, (random.integers(1, 6), 3))
    layout = random.integers(0, len(colors), (4, 4)).repeat(size[0] // 4, 0).repeat(size[1] // 4, 1)
    noise = random.normal(0, random.choice([0, 3, 12, 70]), (*layout.shape, 3))
    return (colors[layout] + noise).clip(0, 255).astype(np.uint8)


def create_temporary_directory():
    """Create a directory that is removed when the tests end."""
    return Path(mkdtemp(dir=_SCRATCH.name))
