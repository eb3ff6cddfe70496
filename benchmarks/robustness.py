"""Does `auto` find the original of an altered copy, and does it keep hue-rotated copies down?

    python -m benchmarks.robustness DIRECTORY

Each alteration is made to the full-size image, which is then decoded as an upload would be.
The baseline is the intersection of whole-image RGB histograms.
"""

import io
import itertools
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

from datasette_colorhist.descriptors.signature.vector import Signature
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.search.rerank import Reranking, get_pool_size

Alteration = Callable[[Image.Image], bytes]

# The mean C* below which turning the hues leaves an image much as it was.
MIN_CHROMA = 10
# Each of the two bars, as a fraction of the image's side.
BAR_DEPTHS = (0.05, 0.125, 0.17, 0.25, 0.39)


def encode_image(image: Image.Image, format: str = "BMP", **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def crop_edges(image: Image.Image) -> bytes:
    return encode_image(
        ImageOps.crop(image, (round(image.width * 0.075), round(image.height * 0.075)))
    )


def make_bar_alteration(color: str) -> Alteration:
    """Each copy has the next of `BAR_DEPTHS`, at its sides or at its top and bottom."""
    shapes = itertools.cycle(itertools.product(BAR_DEPTHS, (True, False)))

    def apply_alteration(image: Image.Image) -> bytes:
        depth, at_sides = next(shapes)
        border = (round(depth * image.width), 0) if at_sides else (0, round(depth * image.height))
        return encode_image(ImageOps.expand(image, border, color), "JPEG", quality=75)

    return apply_alteration


def make_hue_rotation(degrees: int) -> Alteration:
    def apply_alteration(image: Image.Image) -> bytes:
        hue, saturation, value = image.convert("HSV").split()
        turned = hue.point([(level + round(degrees * 255 / 360)) % 255 for level in range(256)])
        return encode_image(Image.merge("HSV", (turned, saturation, value)).convert("RGB"))

    return apply_alteration


COPIES: dict[str, Alteration] = {
    "halved": lambda image: encode_image(ImageOps.scale(image, 0.5)),
    "JPEG quality 30": lambda image: encode_image(image, "JPEG", quality=30),
    "mirrored": lambda image: encode_image(ImageOps.mirror(image)),
    "cropped to 85% a side": crop_edges,
    "10% brighter": lambda image: encode_image(ImageEnhance.Brightness(image).enhance(1.1)),
    "black bars": make_bar_alteration("black"),
    "white bars": make_bar_alteration("white"),
}


def compute_signature(pixels: Pixels) -> NDArray[np.uint8]:
    return Signature.from_pixels(pixels).values


def compute_histogram(pixels: Pixels) -> NDArray[np.float64]:
    bins = (pixels.rgb.reshape(-1, 3) // 32) @ np.array([64, 8, 1])
    return np.bincount(bins, minlength=512) / len(bins)


def rank_rows(query: NDArray[np.uint8], rows: NDArray[np.uint8]) -> list[int]:
    order = np.square(rows.astype(np.int32) - query).sum(axis=1).argsort(kind="stable")
    pool = order[: get_pool_size(len(rows))]
    return [
        *pool[np.argsort(-Reranking(query, rows[pool]).scores, kind="stable")],
        *order[len(pool) :],
    ]


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(directory: Path) -> None:
    paths = sorted(p for p in directory.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        raise click.ClickException(f"{directory} holds no JPEG or PNG file")
    images = [decode(path).pixels for path in paths]
    originals = np.array([compute_signature(pixels) for pixels in images])
    histograms = np.array([compute_histogram(pixels) for pixels in images])

    def load_altered(index: int, apply_alteration: Alteration) -> Pixels:
        with Image.open(paths[index]) as image:
            return decode(apply_alteration(ImageOps.exif_transpose(image).convert("RGB"))).pixels

    click.echo(f"Copies of {len(paths):,} images that find their original first")
    click.echo(f"  {'':<22}{'auto':>7}{'baseline':>10}")
    for name, apply_alteration in COPIES.items():
        hits = []
        for index in range(len(paths)):
            copy = load_altered(index, apply_alteration)
            overlaps = np.minimum(histograms, compute_histogram(copy)).sum(axis=1)
            firsts = rank_rows(compute_signature(copy), originals)[0], overlaps.argmax()
            hits.append(np.equal(firsts, index))
        auto, baseline = np.mean(hits, axis=0)
        click.echo(f"  {name:<22}{auto:7.1%}{baseline:10.1%}")

    chromas = [pixels.colors.lch[1].mean() for pixels in images]
    colorful = [index for index, chroma in enumerate(chromas) if chroma >= MIN_CHROMA]
    click.echo(f"Rank of a hue-rotated copy, for the {len(colorful):,} that are not near grey")
    for degrees in (60, 120, 180) if colorful else ():
        ranks = []
        for index in colorful:
            rows = originals.copy()
            rows[index] = compute_signature(load_altered(index, make_hue_rotation(degrees)))
            ranks.append(rank_rows(originals[index], rows).index(index) + 1)
        first, top = np.mean(np.equal(ranks, 1)), np.mean(np.less_equal(ranks, 10))
        click.echo(
            f"  {degrees:>3} degrees: median {np.median(ranks):.0f}, "
            f"first {first:.1%}, in the top ten {top:.1%}"
        )


if __name__ == "__main__":
    main()
