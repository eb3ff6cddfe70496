"""Make a photographer's untidy drive out of the demo's pictures: make_drive.py FOLDER"""

import shutil
import sys
from pathlib import Path

from PIL import Image, ImageOps

IMAGES = Path(__file__).parent / "images"


def make_drive(drive: Path) -> None:
    """`originals` gets the photographs, and three other folders get copies of a few of them."""
    originals = drive / "originals"
    shutil.copytree(IMAGES, originals, ignore=shutil.ignore_patterns("met-*", "morisot-*"))
    for folder in ("backup", "web", "prints"):
        (drive / folder).mkdir()
    shutil.copy(originals / "coffee.jpg", drive / "backup/IMG_0042.jpg")
    with Image.open(originals / "chelsea.jpg") as cat:
        ImageOps.crop(cat, 40).convert("L").save(drive / "prints/cat.jpg")
        sepia = ImageOps.colorize(cat.convert("L"), "black", "white", mid="#96805f")
        sepia.save(drive / "prints/cat-sepia.jpg")
        ImageOps.mirror(ImageOps.scale(cat, 0.7)).save(drive / "web/avatar.jpg")
    with Image.open(originals / "nasa-s90-48650.jpg") as shuttles:
        ImageOps.scale(shuttles, 0.6).save(drive / "web/banner.jpg")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    make_drive(Path(sys.argv[1]))
