"""Colour words and `main_color`, on images sorted into directories that are named after colours.

python -m benchmarks.color_search DIRECTORY [--half second]

Each directory's name is a query. Beside each figure is a plain baseline's: the share of the pixels
in the middle of the image that are nearer to that word's typical colour than to any other's.
"""

from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from datasette_colorhist.color.naming import BASIC_COLORS
from datasette_colorhist.color.spaces import Colors, Floats
from datasette_colorhist.color.text import parse_term
from datasette_colorhist.descriptors.swatches.match import match_swatches
from datasette_colorhist.descriptors.swatches.palette import describe_subject
from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.pixels import Pixels

# A image with one of these labels is also a right answer to the broader word.
BROADER = {"navy": "blue", "maroon": "red", "olive": "green"}
TOP = 20
HALVES = {"first": slice(0, None, 2), "second": slice(1, None, 2), "both": slice(None)}


def measure_precisions(scores: Floats, relevant: NDArray[np.bool_]) -> tuple[float, float]:
    """Average precision, and precision at `TOP`. Among equal scores relevant images come last."""
    ranked = relevant[np.lexsort((relevant, -scores))]
    ranks = np.flatnonzero(ranked) + 1
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks)), float(ranked[:TOP].mean())


def compress_chroma(lab: Floats) -> Floats:
    """With the square root of chroma, without which every dull colour would be nearest to grey."""
    return np.concatenate([lab[:1], 10 * lab[1:] / np.sqrt(np.hypot(*lab[1:]) + 1)])


def compute_baseline_fractions(pixels: Pixels, words: list[str]) -> dict[str, float]:
    height, width = pixels.rgb.shape[:2]
    middle = pixels.colors.lab[:, height // 4 : -(height // 4), width // 4 : -(width // 4)]
    targets = Colors(np.array([parse_term(word).rgb for word in words], np.uint8).T).lab
    points, targets = (compress_chroma(lab.reshape(3, -1)) for lab in (middle, targets))
    distances = (targets * targets).sum(axis=0) - 2 * points.T @ targets
    counts = np.bincount(distances.argmin(axis=1), minlength=len(words))
    return dict(zip(words, counts / counts.sum(), strict=True))


def measure_image(pixels: Pixels, words: list[str]) -> tuple[list[list[float]], list[str]]:
    """Our score for each word and the baseline's; our main colour and the baseline's."""
    subject = describe_subject(pixels)
    basic = compute_baseline_fractions(pixels, list(BASIC_COLORS))
    baseline = compute_baseline_fractions(pixels, sorted({*words, *BASIC_COLORS})) | basic
    scores = [[match_swatches(subject.swatches, word), baseline[word]] for word in words]
    return scores, [subject.tags.main_color, max(basic, key=basic.__getitem__)]


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(list(HALVES)), default="both", help="Every other image.")
def main(directory: Path, half: str) -> None:
    paths = sorted(directory.glob("*/*"))[HALVES[half]]
    if not paths:
        raise click.ClickException(f"there are no images in the subdirectories of {directory}")
    labels = np.array([path.parent.name for path in paths])
    words = sorted(set(labels.tolist()))
    try:
        measured = [measure_image(decode(path).pixels, words) for path in paths]
    except ColorhistError as error:
        raise click.ClickException(str(error)) from error
    scores, main_colors = (np.array(part) for part in zip(*measured, strict=True))
    broader = np.array([BROADER.get(label, label) for label in labels])

    def print_row(title: str, chosen: NDArray[np.bool_], metrics: Floats) -> None:
        cells = [f"{plugin:.3f} ({baseline:.3f})" for plugin, baseline in metrics.T]
        basic = chosen & np.isin(labels, BASIC_COLORS)
        right = main_colors[basic] == labels[basic, None]
        cells.append("{:.1%} ({:.1%})".format(*right.mean(axis=0)) if basic.any() else "")
        click.echo(f"| {title} | {chosen.sum()} | {' | '.join(cells)} |")

    click.echo(f"| Query | Images | Average precision | Precision at {TOP} | `main_color` right |")
    click.echo("|---|---|---|---|---|")
    rows = []
    for word, pair in zip(words, scores.transpose(1, 2, 0), strict=True):
        rows.append(
            [
                measure_precisions(method_scores, (labels == word) | (broader == word))
                for method_scores in pair
            ]
        )
        print_row(f"`{word}`", labels == word, np.array(rows[-1]))
    print_row("All", np.ones(len(labels), bool), np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
