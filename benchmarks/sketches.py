"""How often a rough sketch of a photo finds it, beside Color-WISE and plain NumPy.

    python -m benchmarks.sketches PHOTOS_DIRECTORY [OTHER_DIRECTORY ...]

Sketches are made of every second photo of the first directory: the others were used to choose the
method's constants. The collection is filled to 5,000 with the other directories' images, and then
with mirrored crops of the photos.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from datasette_colorhist.color.spaces import Colors, lab_to_rgb
from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.indexes.segments import Index
from datasette_colorhist.search.methods.registry import METHODS
from datasette_colorhist.search.query import SketchText

from .timing import print_table

ROWS = 5000
OTHERS = 1400
QUERIES = 500
SIDE = 48
TOP = 20


def open_images(directory: Path) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in sorted(directory.rglob("*.jpg"))]


def build_collection(photos: list, others: list, random: np.random.Generator) -> list[Pixels]:
    chosen = [others[n] for n in random.permutation(len(others))[:OTHERS]]
    images = [image.resize((SIDE, SIDE), Image.Resampling.BOX) for image in photos + chosen]
    while len(images) < ROWS:
        photo = photos[random.integers(len(photos))]
        size = random.uniform(0.35, 0.6) * np.array(photo.size)
        corner = random.uniform(0, 1, 2) * (photo.size - size)
        crop = photo.resize((SIDE, SIDE), Image.Resampling.BOX, (*corner, *(corner + size)))
        images.append(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    return [Pixels(np.asarray(image)) for image in images]


def compute_cell_means(lab: np.ndarray) -> np.ndarray:
    return lab.reshape(3, 4, SIDE // 4, 4, SIDE // 4).mean(axis=(2, 4)).reshape(3, -1)


def simulate_sketch(pixels: Pixels, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """4x4 cells in four colours: shifted, too vivid, a little off, and a fifth blank."""
    rows, columns = (np.clip(np.arange(SIDE) + random.integers(-5, 6), 0, SIDE - 1) for _ in "yx")
    cells = compute_cell_means(pixels.colors.lab[:, rows][:, :, columns])
    paints = cells[:, random.choice(16, 4, replace=False)]
    for _ in range(8):
        nearest = np.square(cells[:, None] - paints[..., None]).sum(axis=0).argmin(axis=0)
        members = nearest == np.unique(nearest)[:, None]
        paints = cells @ members.T / members.sum(axis=1)
    paints[1:] *= random.uniform(1.2, 2, paints.shape[1])
    paints += random.normal(0, 1, paints.shape) * [[8], [6], [6]]
    return lab_to_rgb(paints)[:, members.argmax(axis=0)], random.permutation(16) >= 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("others", type=Path, nargs="*")
    arguments = parser.parse_args()
    random, photos = np.random.default_rng(0), open_images(arguments.photos)
    images = build_collection(
        photos, [i for item in arguments.others for i in open_images(item)], random
    )
    sketches = {n: simulate_sketch(images[n], random) for n in range(1, len(photos), 2)[:QUERIES]}

    means = np.array([compute_cell_means(pixels.colors.lab) for pixels in images])
    results = {
        "NumPy: squared CIELAB distance of 4x4 means": [
            np.square(means - Colors(rgb).lab)[..., painted].sum(axis=(1, 2)).argsort()[:TOP]
            for rgb, painted in sketches.values()
        ]
    }
    for method in (METHODS["colorwise"], METHODS["layout"]):
        column = DescriptorConfig().blob_columns[method.column]
        scorers = []
        for rgb, painted in sketches.values():
            cells = (
                item.tobytes().hex() * bool(on) for item, on in zip(rgb.T, painted, strict=True)
            )
            query = method.prepare(SketchText(f"4x4:{','.join(cells)}"), column)
            scorers.append(method.make_scorer(query, column, {}))
        index = Index.from_cells(
            scorers[0].builder, [column.extract(item).pack() for item in images]
        )
        results[f"`{method.name}`"] = [
            scorer.rank_serials(index, np.arange(len(index)), TOP).serials for scorer in scorers
        ]

    def format_recall(rankings: list, top: int) -> str:
        return (
            f"{np.mean([n in best[:top] for n, best in zip(sketches, rankings, strict=True)]):.1%}"
        )

    print_table(
        f"{len(sketches)} sketches among {len(images):,} images",
        ["Method", "Photo first", f"In the top {TOP}"],
        (
            [name, format_recall(rankings, 1), format_recall(rankings, TOP)]
            for name, rankings in results.items()
        ),
    )


if __name__ == "__main__":
    main()
