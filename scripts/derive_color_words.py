"""Derive the table of colour words from the xkcd colour survey.

python -m scripts.derive_color_words DIRECTORY

DIRECTORY holds c3_data.json, from Heer and Stone's C3, and xkcd_names.csv, with the columns name
and hex and the commonest name last. This rewrites datasette_colorhist/color/survey/words.json.
"""

import csv
import json
from pathlib import Path

import click
import numpy as np

from datasette_colorhist.color.naming import BASIC_COLORS, compute_features, normalize_name
from datasette_colorhist.color.spaces import Colors, Floats

TABLE_PATH = Path(__file__).parents[1] / "datasette_colorhist/color/survey/words.json"
MODIFIERS = ("dark", "light", "pale", "deep", "bright", "dull", "pastel")

NEWTON_STEPS = 150
RIDGE = 0.01
# The maximum increase in an answer's log odds per step, so that early steps do not overshoot.
MAX_STEP = 3.0
# A word's membership is 1 where its probability reaches this quantile over the word's uses.
FULL_MEMBERSHIP_QUANTILE = 0.9
# An answer such as maroon is divided among the basic words of its colours, in proportion to their
# fractions raised to this power.
FAMILY_POWER = 6
# It has full weight if one basic word has this fraction. Beige has none, and gets less.
CLEAR_FAMILY_FRACTION = 0.6
# `navy` and `navy blue` are one name if their colours are this near in CIELAB.
SYNONYM_DISTANCE = 12.0
# A modifier's effect on chroma is measured only on colours that have this C*.
MIN_CHROMA = 15.0


def read_answers(path: Path) -> tuple[list[str], Floats, Floats]:
    """Return the answers, the L*a*b* colours (3, colours), and the counts (answers, colours)."""
    data = json.loads(path.read_bytes())
    lab = np.reshape(data["color"], (-1, 3)).T.astype(float)
    cells, numbers = np.reshape(data["T"], (-1, 2)).T
    counts = np.bincount(cells, numbers, lab.shape[1] * len(data["terms"]))
    return [normalize_name(term) for term in data["terms"]], lab, counts.reshape(lab.shape[1], -1).T


def apply_softmax(log_odds: Floats) -> Floats:
    odds = np.exp(log_odds - log_odds.max(axis=0))
    return odds / odds.sum(axis=0)


def fit_model(inputs: Floats, counts: Floats) -> Floats:
    """Return the maximum-likelihood coefficients, by Newton's method on each answer separately."""
    size = len(inputs)
    products = (inputs[:, None] * inputs).reshape(size * size, -1)
    coefficients = np.zeros((len(counts), size))
    coefficients[:, 0] = np.log(counts.sum(axis=1) / counts.sum())
    for _ in range(NEWTON_STEPS):
        expected = apply_softmax(coefficients @ inputs) * counts.sum(axis=0)
        gradients = (counts - expected) @ inputs.T - RIDGE * coefficients
        hessians = (expected @ products.T).reshape(-1, size, size) + RIDGE * np.eye(size)
        steps = np.linalg.solve(hessians, gradients[..., None])[..., 0]
        rises = (steps @ inputs).max(axis=1, keepdims=True)
        coefficients += 0.8 * steps / np.maximum(1, rises / MAX_STEP)
    return coefficients.round(3)


def compute_families(answers: list[str], probabilities: Floats, counts: Floats) -> Floats:
    """Return the weight of each answer in each basic word, shape (basic words, answers).

    `dark red` is red by its name. `maroon` is red because most of those who used a basic word for
    its colours said some kind of red.
    """
    by_name = np.array([[answer.endswith(word) for answer in answers] for word in BASIC_COLORS])
    basic = by_name @ probabilities
    by_color = (basic / basic.sum(axis=0)) @ counts.T / counts.sum(axis=1)
    clearness = np.minimum(1, by_color.max(axis=0) / CLEAR_FAMILY_FRACTION)
    by_color **= FAMILY_POWER
    return np.where(by_name.any(axis=0), by_name, clearness * by_color / by_color.sum(axis=0))


def compute_ranges(
    answers: list[str], probabilities: Floats, counts: Floats
) -> dict[str, dict[str, float]]:
    """Return each word's weights on the answers, scaled so that full membership is about 1."""
    members = np.eye(len(answers))
    members[[answers.index(word) for word in BASIC_COLORS]] = compute_families(
        answers, probabilities, counts
    )
    weights_by_word = {}
    for word, weights, uses in zip(answers, members, counts, strict=True):
        full = np.quantile(
            weights @ probabilities, FULL_MEMBERSHIP_QUANTILE, weights=uses, method="inverted_cdf"
        )
        scaled = zip(answers, (weights / full).round(2).tolist(), strict=True)
        weights_by_word[word] = {answer: weight for answer, weight in scaled if weight}
    return weights_by_word


def find_synonyms(answers: list[str], centres: dict[str, Floats]) -> dict[str, str]:
    """Map each name that C3 merged into an answer, such as `navy blue`, to that answer."""
    pairs = [(name, name + word) for name in centres for word in BASIC_COLORS]
    return {
        name: answer
        for pair in pairs
        for name, answer in (pair, pair[::-1])
        if answer in answers and answer not in BASIC_COLORS and name not in answers
        if name in centres and answer in centres
        if np.linalg.norm(centres[name] - centres[answer]) < SYNONYM_DISTANCE
    }


def measure_modifier_effect(modifier: str, centres: dict[str, Floats]) -> list[float]:
    """Return the median lightening and chroma ratio over pairs such as `teal` and `dark teal`."""
    names = [name for name in centres if modifier + name in centres]
    plain, modified = (np.array([centres[m + name] for name in names]).T for m in ("", modifier))
    rise = modified[0] - plain[0]
    lightening = rise / np.where(rise > 0, 100 - plain[0], plain[0])
    before, after = np.hypot(*plain[1:]), np.hypot(*modified[1:])
    chroma_ratio = (after / before)[before > MIN_CHROMA]
    return [round(float(np.median(effect)), 2) for effect in (lightening, chroma_ratio)]


def format_table(table: dict[str, dict]) -> str:
    """Serialize `table` as JSON with one entry per line."""

    def format_section(entries: dict) -> str:
        return ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())

    return "{" + ",\n".join(f'"{k}": {{\n{format_section(v)}\n}}' for k, v in table.items()) + "}\n"


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(directory: Path) -> None:
    answers, lab, counts = read_answers(directory / "c3_data.json")
    with (directory / "xkcd_names.csv").open(encoding="utf-8") as file:
        # Of two spellings, such as darkblue and dark blue, the later is the commoner.
        names = {
            normalize_name(row["name"]): [row["name"].replace("grey", "gray"), row["hex"]]
            for row in csv.DictReader(file)
        }
    centres = {
        key: Colors(np.frombuffer(bytes.fromhex(code[1:]), np.uint8)).lab
        for key, (_, code) in names.items()
    }

    coefficients = fit_model(compute_features(lab), counts)
    probabilities = apply_softmax(coefficients @ compute_features(lab))
    ranges_by_word = compute_ranges(answers, probabilities, counts)
    ranges_by_word |= {
        name: ranges_by_word[answer] for name, answer in find_synonyms(answers, centres).items()
    }
    table = {
        "model": dict(zip(answers, coefficients.tolist(), strict=True)),
        "ranges": ranges_by_word,
        "names": dict(sorted(names.items())),
        "modifiers": {
            modifier: measure_modifier_effect(modifier, centres) for modifier in MODIFIERS
        },
    }
    TABLE_PATH.write_text(format_table(table), encoding="utf-8")

    for title, fitted in (
        ("model", probabilities),
        ("counts themselves", counts / counts.sum(axis=0)),
    ):
        bits = -(counts * np.log2(np.maximum(fitted, 1e-12))).sum() / counts.sum()
        click.echo(f"Cross-entropy of the {title}: {bits:.3f} bits an answer")


if __name__ == "__main__":
    main()
