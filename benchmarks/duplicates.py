"""Measure how many planted copies are grouped with their originals, against pHash and PDQ.

    python -m benchmarks.duplicates DIRECTORY --sheets OUTPUT_DIRECTORY

In each round, every photo gets one edited copy. `copy last` is the fraction grouped when the copies
are ingested after the originals were grouped, and `orig. last` is the reverse. A false pair is two
images of different photos in one group, and each hash gets the loosest threshold at which it makes
no more false pairs. The hashes do not see the distractors. `copy` and `auto` are the fractions of
searches with the copy, among the originals and distractors, that mark its original.
Duplicates within DIRECTORY count as false for every method: review them in the contact sheets.
"""

import io
import sqlite3
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from datasette_colorhist import Collection

from .edits import EDITS, add_dark_edges, encode_jpeg

SHEET_COLUMNS, SHEET_ROWS, SHEET_SIDE, CAPTION_HEIGHT = 5, 8, 180, 14
# The JPEG quality of originals that were shrunk or given dark edges.
ORIGINAL_QUALITY = 80
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def list_photos(directory: Path) -> list[Path]:
    suffixes = (".jpg", ".jpeg", ".png")
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in suffixes)


def open_image(content: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")


def read_photo(path: Path, max_side: int | None, dark_edges: bool, random) -> bytes:
    """Return the file at `path`, shrunk to `max_side` pixels and given dark edges if requested."""
    if not (max_side or dark_edges):
        return path.read_bytes()
    image = open_image(path.read_bytes())
    if max_side:
        image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return encode_jpeg(add_dark_edges(image, random) if dark_edges else image, ORIGINAL_QUALITY)


def extend_table(base: Collection | None, files: list[bytes], first_key: int) -> Collection:
    """Return an in-memory copy of `base`, with `files` ingested under keys from `first_key`."""
    conn = sqlite3.connect(":memory:")
    if base is not None:
        base.database.backup(conn)
    with conn:
        conn.execute("create table if not exists images (id integer primary key, image blob)")
        conn.executemany("insert into images values (?, ?)", enumerate(files, first_key))
    table = Collection(conn, "images")
    table.ingest(blob_column="image", silent=True)
    return table


def find_groups(table: Collection) -> list[list[int]]:
    return [group["keys"] for group in table.duplicates(silent=True)]


def compute_hashes(content: bytes) -> dict[str, np.ndarray]:
    """Return each hash's bits, with one row per orientation and the upright one first."""
    import imagehash
    import pdqhash

    image = open_image(content)
    return {
        "pHash": imagehash.phash(image).hash.reshape(1, -1),
        "PDQ": np.array(pdqhash.compute_dihedral(np.asarray(image))[0]),
    }


def match_by_hash(bits: np.ndarray, false_pair_count: int) -> np.ndarray:
    """Return whether each copy matches its original. `bits` has the originals, then the copies."""
    signs, count = 2 * bits.astype(np.float32) - 1, len(bits) // 2
    similarity = np.full((len(bits), len(bits)), -np.inf, np.float32)
    for oriented in signs.swapaxes(0, 1):
        np.maximum(similarity, signs[:, 0] @ oriented.T, out=similarity)
    similarity = np.maximum(similarity, similarity.T)
    first, second = np.triu_indices(len(bits), 1)
    unrelated = np.sort(similarity[first, second][second - first != count])
    return similarity.diagonal(count) > unrelated[-1 - false_pair_count]


def is_found(originals: Collection, key: int, content: bytes, method: str) -> bool:
    return any(hit.key == key and hit.copy for hit in originals.search(content, method=method))


def measure_round(
    files: list[bytes],
    copies: list[bytes],
    kinds: list[str],
    originals: Collection,
    distractors: Collection | None,
    grouping_only: bool,
) -> tuple[dict[str, list[bool]], Counter]:
    """Return whether each method found each of `copies`, and the counts of grouping errors.

    `files[n]` has the key `n` and `copies[n]` the key `n + len(files)`. Distractors are negative.
    """
    count = len(files)
    copies_first = extend_table(distractors, copies, count)
    find_groups(copies_first)
    tables = {
        "copy last": extend_table(originals, copies, count),
        "orig. last": extend_table(copies_first, files, 0),
    }
    results, errors = {}, Counter()
    for order, table in tables.items():
        groups = find_groups(table)
        pairs = {pair for keys in groups for pair in combinations(sorted(keys), 2)}
        results[order] = [(key, key + count) in pairs for key in range(count)]
        errors[f"{order}: false pairs"] = sum(a >= 0 and b - a != count for a, b in pairs)
        errors[f"{order}: pairs with a distractor"] = sum(a < 0 <= b for a, b in pairs)
        errors[f"{order}: groups led by a cropped copy"] = sum(
            leader >= count and leader - count in members and "crop" in kinds[leader - count]
            for leader, *members in groups
        )
    if not grouping_only:
        for method in ("copy", "auto"):
            results[method] = [is_found(originals, *item, method) for item in enumerate(copies)]
        hashes = [compute_hashes(content) for content in files + copies]
        for name in hashes[0]:
            bits = np.array([image_hashes[name] for image_hashes in hashes])
            results[name] = match_by_hash(bits, errors["copy last: false pairs"]).tolist()
    return results, errors


def print_recall(results: dict[str, list[bool]], kinds: list[str]) -> None:
    """Print each method's recall for each edit. `kinds` names the edit of each result."""
    table = np.transpose(list(results.values()))
    click.echo(f"{'':26}{'copies':>7}" + "".join(f"{method:>11}" for method in results))
    for kind in [*EDITS, "all"]:
        if len(rows := table if kind == "all" else table[np.equal(kinds, kind)]):
            fractions = "".join(f"{fraction:11.1%}" for fraction in rows.mean(axis=0))
            click.echo(f"{kind:26}{len(rows):7}{fractions}")


def draw_sheets(table: Collection, paths: list[Path], output_directory: Path) -> None:
    """Draw each group member next to its group's leader, by ascending score."""
    sql = (
        "select g.copy_score, leader.id, g.id from images_colorhist_copies g "
        "join images_colorhist_copies leader using (copy_group) "
        "where leader.copy_rank = 1 and g.copy_rank > 1 and min(leader.id, g.id) >= 0 order by 1"
    )
    pairs = table.database.execute(sql).fetchall()
    width, height = 2 * SHEET_SIDE + 10, SHEET_SIDE + CAPTION_HEIGHT
    per_sheet = SHEET_COLUMNS * SHEET_ROWS
    output_directory.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(pairs), per_sheet):
        sheet = Image.new("RGB", (SHEET_COLUMNS * width, SHEET_ROWS * height), "silver")
        for index, (score, *pair) in enumerate(pairs[start : start + per_sheet]):
            left, top = index % SHEET_COLUMNS * width, index // SHEET_COLUMNS * height
            caption = f"{paths[pair[0]].name}  {paths[pair[1]].name}  {score:.2f}"
            ImageDraw.Draw(sheet).text((left, top), caption, "black")
            for column, key in enumerate(pair):
                image = open_image(paths[key].read_bytes())
                position = (left + column * SHEET_SIDE, top + CAPTION_HEIGHT)
                sheet.paste(ImageOps.contain(image, (SHEET_SIDE, SHEET_SIDE)), position)
        sheet.save(output_directory / f"{start // per_sheet + 1:03}.png")


@click.command(help=__doc__)
@click.argument("directory", type=DIRECTORY)
@click.option("--part", default="::", help="A slice of the photos in order of name, such as 1::2.")
@click.option("--rounds", default=1, help="Copies of each photo. With 0, nothing is planted.")
@click.option("--seed", default=0)
@click.option("--edit", "edits", multiple=True, type=click.Choice(EDITS), help="Only this edit.")
@click.option("--max-side", type=int, help="Shrink every photo to this many pixels a side first.")
@click.option("--dark-edges", is_flag=True, help="Give the originals thin dark edges first.")
@click.option("--distractors", multiple=True, type=DIRECTORY, help="Photos that get no copies.")
@click.option("--grouping-only", is_flag=True, help="Skip the searches and the hashes.")
@click.option("--sheets", type=click.Path(path_type=Path), help="A directory for contact sheets.")
def main(
    directory: Path,
    part: str,
    rounds: int,
    seed: int,
    edits: tuple[str, ...],
    max_side: int | None,
    dark_edges: bool,
    distractors: tuple[Path, ...],
    grouping_only: bool,
    sheets: Path | None,
) -> None:
    bounds = (int(bound) if bound else None for bound in part.split(":"))
    paths = list_photos(directory)[slice(*bounds)]
    if len(paths) < 2:
        raise click.ClickException(f"{directory} needs at least two JPEG or PNG photos")
    random = np.random.default_rng(seed)
    files = [read_photo(path, max_side, dark_edges, random) for path in paths]
    distractor_paths = {path for source in distractors for path in list_photos(source)} - {*paths}
    background = None
    if distractor_paths:
        contents = [read_photo(path, max_side, False, random) for path in sorted(distractor_paths)]
        background = extend_table(None, contents, -len(contents))
        find_groups(background)
    originals = extend_table(background, files, 0)
    groups = [keys for keys in find_groups(originals) if max(keys) >= 0]
    click.echo(
        f"{len(files):,} photos among {len(distractor_paths):,} distractors: "
        f"{sum(map(len, groups))} images in {len(groups)} groups"
    )
    if sheets:
        draw_sheets(originals, paths, sheets)

    results, errors, all_kinds = defaultdict(list), Counter(), []
    for _ in range(rounds):
        kinds = random.permutation(np.resize(list(edits or EDITS), len(files))).tolist()
        copies = [
            encode_jpeg(EDITS[kind](open_image(content), random))
            for kind, content in zip(kinds, files, strict=True)
        ]
        round_results, round_errors = measure_round(
            files, copies, kinds, originals, background, grouping_only
        )
        for method, values in round_results.items():
            results[method] += values
        errors.update(round_errors)
        all_kinds += kinds
    if rounds:
        print_recall(results, all_kinds)
    for name, total in errors.items():
        click.echo(f"{name}: {total}")


if __name__ == "__main__":
    main()
