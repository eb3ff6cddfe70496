"""Search by exact shades and by palettes, each beside a plain baseline.

python -m benchmarks.shades palettes FILE     (lines of a painting's name and five hex colours)
python -m benchmarks.shades picked DIRECTORY... [--among DIRECTORY]...
python -m benchmarks.shades nearest DIRECTORY    (products on white)

The baseline is the mean root of the CIELAB distance from each colour to the nearest on the other
side, both ways, over 12 colours from Pillow's quantiser.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datasette_colorhist.color.spaces import Colors, Floats, lab_to_rgb
from datasette_colorhist.descriptors.swatches.match import SwatchMatcher
from datasette_colorhist.descriptors.swatches.similarity import PaletteComparer
from datasette_colorhist.descriptors.swatches.swatches import Swatches
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.pixels import Pixels

from .color_search import HALVES, TOP, measure_precisions

Rgb = NDArray[np.uint8]

BASELINE_COLORS = 12
# The deviation of the error in each of R, G and B of a colour that is "a little off".
PICKING_ERROR = 6
# A product is plain if half of its pixels are this near to their median, in CIELAB.
PLAIN_SPREAD = 12
NEAREST = 10

DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
half_option = click.option("--half", type=click.Choice(list(HALVES)), default="both")


def quantize_colors(rgb: Rgb, count: int) -> tuple[Rgb, Floats]:
    """Colours of shape (count, 3) and their fractions. Unused ones repeat others, with 0."""
    image = Image.fromarray(rgb).quantize(count, kmeans=1000)
    areas = np.bincount(np.asarray(image).ravel(), minlength=count)
    colors = np.reshape(image.getpalette(), (-1, 3))[: areas.nonzero()[0][-1] + 1]
    return np.resize(colors, (count, 3)).astype(np.uint8), areas / areas.sum()


class ImageSet:
    def __init__(self, images: Sequence[Rgb]) -> None:
        self.swatches = Swatches.unpack_many(
            [Swatches.from_pixels(Pixels(p)).pack() for p in images]
        )
        colors, fractions = zip(*(quantize_colors(p, BASELINE_COLORS) for p in images), strict=True)
        self.lab, self.fractions = Colors(np.transpose(colors)).lab, np.transpose(fractions)

    def score_colors(self, colors: Rgb) -> tuple[Floats, Floats]:
        """Return the plugin's scores and the baseline's, for colours of shape (n, 3)."""
        text = ",".join(f"#{color.tobytes().hex()}" for color in colors)
        gaps = Colors(colors.T).lab[..., None, None] - self.lab[:, None]
        roots = (gaps * gaps).sum(axis=0) ** 0.25
        plain = roots.min(axis=1).mean(axis=0) + (roots.min(axis=0) * self.fractions).sum(axis=0)
        return SwatchMatcher(text).score(self.swatches), -plain


def read_images(directories: Sequence[Path]) -> list[Rgb]:
    paths = sorted(
        p for f in directories for p in f.rglob("*") if p.suffix.lower() in (".jpg", ".png")
    )
    return [decode(path).pixels.rgb for path in paths]


def print_metric(measure: str, metrics: Sequence[Sequence[float]]) -> None:
    plugin, plain = np.mean(metrics, axis=0)
    click.echo(f"{measure}: {plugin:.3f} (baseline {plain:.3f}), over {len(metrics)} queries")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@half_option
def palettes(file: Path, half: str) -> None:
    """Whether one person's palette for a painting finds other people's, painted as stripes."""
    rows = [line.split() for line in file.read_text("utf-8").splitlines()]
    names = np.array([row[0] for row in rows])
    colors = np.array([[list(bytes.fromhex(c[1:])) for c in row[1:]] for row in rows], np.uint8)
    stripes = ImageSet([values[None].repeat(60, 0).repeat(20, 1) for values in colors])
    metrics = []
    for query in np.flatnonzero(np.isin(names, np.unique(names)[HALVES[half]])):
        others = np.arange(len(rows)) != query
        palette_scores = PaletteComparer(stripes.swatches[query]).score(stripes.swatches)
        scores = (*stripes.score_colors(colors[query]), palette_scores)
        metrics.append(
            [measure_precisions(s[others], names[others] == names[query])[0] for s in scores]
        )
    print_metric("Mean average precision as colour text", [row[:2] for row in metrics])
    print_metric("By the method palette", [row[:0:-1] for row in metrics])


def sample_main_colors(rgb: Rgb, random: np.random.Generator) -> Rgb:
    """Five of the image's eight main colours, the larger ones more often.

    They come from the baseline's own quantiser, which favours the baseline.
    """
    colors, fractions = quantize_colors(rgb, 8)
    odds = np.sqrt(fractions) + 1e-9
    return colors[random.choice(8, 5, replace=False, p=odds / odds.sum())]


def sample_distant_pixels(rgb: Rgb, random: np.random.Generator) -> Rgb:
    """Of 30 random pixels, five that are far apart."""
    pixels = random.choice(rgb.reshape(-1, 3), 30).astype(float)
    chosen = [0]
    while len(chosen) < 5:
        chosen.append(np.linalg.norm(pixels[:, None] - pixels[chosen], axis=2).min(axis=1).argmax())
    return pixels[chosen].astype(np.uint8)


@main.command()
@click.argument("directories", nargs=-1, required=True, type=DIRECTORY)
@click.option("--among", multiple=True, type=DIRECTORY, help="Further images to find them among.")
@half_option
def picked(directories: Sequence[Path], among: Sequence[Path], half: str) -> None:
    """Whether five colours picked from a photo, a little off, put it among the first results."""
    photos = read_images(directories)
    images = ImageSet(photos + read_images(among))
    click.echo(f"{images.fractions.shape[1]:,} images")
    random = np.random.default_rng(12)
    for name, pick in (
        ("main colours", sample_main_colors),
        ("striking pixels", sample_distant_pixels),
    ):
        metrics = []
        for query in range(len(photos))[HALVES[half]]:
            colors = pick(photos[query], random) + random.normal(0, PICKING_ERROR, (5, 3))
            scores = images.score_colors(colors.clip(0, 255).round().astype(np.uint8))
            metrics.append([(values >= values[query]).sum() <= TOP for values in scores])
        print_metric(f"In the top {TOP}, from five {name}", metrics)


def measure_product_color(rgb: Rgb) -> tuple[Floats, float]:
    """The median CIELAB of what is not white in the middle of an image, and its spread."""
    height, width = rgb.shape[:2]
    middle = rgb[height // 3 : -height // 4, width // 4 : -width // 4].reshape(-1, 3)
    product = middle[middle.min(axis=1) < 240]
    lab = Colors((product if len(product) else middle).T).lab
    median = np.median(lab, axis=1)
    return median, float(np.median(np.linalg.norm(lab.T - median, axis=1)))


@main.command()
@click.argument("directory", type=DIRECTORY)
def nearest(directory: Path) -> None:
    """Whether one shade lists first the plain products that are nearest to it in CIELAB."""
    photos = [(photo, *measure_product_color(photo)) for photo in read_images([directory])]
    plain = [(photo, lab) for photo, lab, spread in photos if spread < PLAIN_SPREAD]
    images, truth = ImageSet([photo for photo, _ in plain]), np.array([lab for _, lab in plain])
    random = np.random.default_rng(12)
    hued = truth[np.hypot(truth[:, 1], truth[:, 2]) > 20]
    recalls, distances = [], []
    for lab in random.choice(hued, 100) + random.normal(0, 3, (100, 3)):
        shade = lab_to_rgb(lab)
        gaps = np.linalg.norm(truth - Colors(shade).lab, axis=1)
        tops = [
            np.argsort(-values, kind="stable")[:NEAREST]
            for values in images.score_colors(shade[None])
        ]
        recalls.append([np.isin(top, gaps.argsort()[:NEAREST]).mean() for top in tops])
        distances.append([gaps[top].mean() for top in tops])
    click.echo(f"{len(plain):,} plain products")
    print_metric(f"Share of the {NEAREST} nearest that are in the top {NEAREST}", recalls)
    print_metric(f"Mean CIELAB distance of the top {NEAREST}", distances)


if __name__ == "__main__":
    main()
