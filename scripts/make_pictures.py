"""Make every picture in docs/images from the demo: python -m scripts.make_pictures

It needs the `test` extra, an active environment, and `chromium` on the PATH.
"""

import io
import shutil
import subprocess
import tempfile
from base64 import b64encode
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from datasette.app import Datasette
from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from datasette_colorhist import Collection, describe
from datasette_colorhist.descriptors.subject.weights import weight_pixels
from datasette_colorhist.imaging.decode import decode
from demo_db.make_drive import IMAGES, make_drive
from tests.support.serving import run_server

OUTPUT = Path(__file__).parent.parent / "docs" / "images"
WEBP_QUALITY = 80
# Figures are drawn larger than they are shown, to stay sharp on a dense screen.
FIGURE_SCALE = 1.5
# Pixels above this percentile of a picture's weights are drawn at full strength.
FULL_WEIGHT_PERCENTILE = 95

SKYLAB = "nasa-sl4-143-4707.jpg"
METHODS = ["auto", "palette", "layout", "intersect", "euclid", "quad", "colorwise"]
COLOR_TEXTS = ["red", "pastel", "#b5451b", "blue 60%, white 40%", "green, not black"]
SKETCHES = ["3x1:#8fb4d0,,#a08c64", "2x1:#000000,#808080", "2x1:#b8c0b8,#40482c"]
SUBJECTS = [
    "nasa-as17-148-22727.jpg",
    "met-437382.jpg",
    "met-436545.jpg",
    "met-459027.jpg",
    "met-436102.jpg",
    "met-436965.jpg",
]
# Each screenshot's address, and the width and height of its window in pixels.
SCREENSHOTS = {
    "search-page": ("/demo/images/-/colorhist?_like=3", 1320, 740),
    "colours-page": ("/pictures/images/-/colorhist?_color=blue:60,white:40", 1320, 640),
    "why": ("/demo/images/-/colorhist/why/51?_like=52", 740, 700),
    "overview": ("/demo/images/-/colorhist/overview", 1200, 1020),
    "duplicates": ("/photos/images/-/colorhist/duplicates", 1200, 880),
}

BLANK_CELL = "repeating-conic-gradient(#ddd 0 25%, white 0 50%) 0 0 / 12px 12px"
STYLE = """<style>
main { display: inline-grid; gap: 12px 32px; padding: 12px; font: 15px sans-serif; color: #222 }
h2 { margin: 0 0 5px; font-size: 15px }
section > div { display: flex; gap: 5px; align-items: center }
img, .query { display: block; width: 104px; height: 104px; object-fit: cover; border-radius: 4px }
.whole img { width: auto; height: 150px }
.whole .colors { height: 22px }
.query { display: grid; place-items: center; text-align: center; background: #eee; overflow: clip }
.query i { width: 100%; height: 100% }
.colors { display: flex; margin: 5px 0 0 }
.arrow { padding: 0 3px; color: #777; font-size: 20px }
</style>"""


def render_image(source: Path | Image.Image) -> str:
    png = io.BytesIO()
    (Image.open(source) if isinstance(source, Path) else source).save(png, "PNG")
    return f'<img src="data:image/png;base64,{b64encode(png.getvalue()).decode()}">'


def render_color_text(text: str) -> str:
    style = f"background: {text}; color: white" if text.startswith("#") else ""
    return f'<div class="query" style="{style}">{escape(text)}</div>'


def render_sketch(sketch: str) -> str:
    """Render a one-column `sketch` of hex colours."""
    cells = sketch.partition(":")[2].split(",")
    stripes = "".join(f'<i style="background: {cell or BLANK_CELL}"></i>' for cell in cells)
    return f'<div class="query">{stripes}</div>'


def render_result_row(title: str, query: str, results: list[Path]) -> str:
    heading = f"<h2>{escape(title)}</h2>" if title else ""
    images = "".join(map(render_image, results))
    return f'<section>{heading}<div>{query}<span class="arrow">→</span>{images}</div></section>'


def render_weights(path: Path) -> str:
    """Render an image, a copy faded by its pixel weights, and the resulting palette."""
    pixels = decode(path).pixels
    weights = weight_pixels(pixels).weights.reshape(pixels.rgb.shape[:2])
    strength = np.clip(weights / np.percentile(weights, FULL_WEIGHT_PERCENTILE), 0, 1)
    faded = Image.fromarray(np.dstack([pixels.rgb, (255 * strength).astype(np.uint8)]))
    palette = "".join(
        f'<i style="flex: {color["share"]}; background: {color["hex"]}"></i>'
        for color in describe(path).palette
    )
    return (
        f'<span>{render_image(path)}<br>{render_image(faded)}<p class="colors">{palette}</p></span>'
    )


def build_figures(directory: Path) -> dict[str, tuple[int, list[str]]]:
    """Map each figure's name to its column count and HTML sections."""
    demo = Collection(directory / "demo.db")

    def search_paths(k: int = 6, **query: Any) -> list[Path]:
        return [IMAGES / hit.row["path"] for hit in demo.search(k=k, **query)]

    drive, cat = directory / "drive", "originals/chelsea.jpg"
    copies = Collection(directory / "photos.db").search(like=cat, method="copy")
    flowers, colors, sketch = "met-438031.jpg", "blue 60%, white 40%", SKETCHES[0]
    uses = [
        render_result_row(
            "Search by colours", render_color_text(colors), search_paths(3, color=colors)
        ),
        render_result_row(
            "Search by picture", render_image(IMAGES / flowers), search_paths(3, like=flowers)
        ),
        render_result_row(
            "Search by sketch", render_sketch(sketch), search_paths(3, sketch=sketch)
        ),
        render_result_row(
            "Find copies",
            render_image(drive / cat),
            [drive / hit.row["path"] for hit in copies],
        ),
    ]
    skylab = render_image(IMAGES / SKYLAB)
    subjects = "".join(render_weights(IMAGES / name) for name in SUBJECTS)
    return {
        "uses": (2, uses),
        "methods": (
            1,
            [
                render_result_row(name, skylab, search_paths(like=SKYLAB, method=name))
                for name in METHODS
            ],
        ),
        "colours": (
            1,
            [
                render_result_row("", render_color_text(text), search_paths(color=text))
                for text in COLOR_TEXTS
            ],
        ),
        "sketches": (
            1,
            [
                render_result_row("", render_sketch(text), search_paths(sketch=text))
                for text in SKETCHES
            ],
        ),
        "subject": (1, [f'<section class="whole"><div>{subjects}</div></section>']),
    }


def build_databases(directory: Path) -> None:
    """Build the databases of the demo, the tutorial and the photographer's guide."""
    demo = IMAGES.parent
    subprocess.run(["sh", demo / "build.sh", directory / "demo.db"], check=True)
    for configuration in demo.glob("*.yml"):
        shutil.copy(configuration, directory)
    Collection(directory / "pictures.db").ingest(IMAGES)
    make_drive(directory / "drive")
    photos = Collection(directory / "photos.db")
    photos.ingest(directory / "drive")
    photos.duplicates(silent=True)


def save_webp(name: str, png: bytes) -> None:
    Image.open(io.BytesIO(png)).save(OUTPUT / f"{name}.webp", quality=WEBP_QUALITY, method=6)


def draw_figures(browser: Browser, directory: Path) -> None:
    page = browser.new_page(device_scale_factor=FIGURE_SCALE)
    for name, (columns, parts) in build_figures(directory).items():
        layout = f"grid-template-columns: repeat({columns}, auto)"
        page.set_content(f'{STYLE}<main style="{layout}">{"".join(parts)}</main>')
        save_webp(name, page.locator("main").screenshot())


def take_screenshots(browser: Browser, directory: Path) -> None:
    with run_server(Datasette(config_dir=directory).app()) as url:
        for name, (path, width, height) in SCREENSHOTS.items():
            page = browser.new_page(viewport={"width": width, "height": height})
            response = page.goto(url + path, wait_until="networkidle")
            if response is None or not response.ok:
                raise SystemExit(f"{path} did not open")
            save_webp(name, page.screenshot())
            page.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        build_databases(directory)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            draw_figures(browser, directory)
            take_screenshots(browser, directory)


if __name__ == "__main__":
    main()
