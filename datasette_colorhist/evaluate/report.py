"""Format an evaluation as text tables, or as a self-contained HTML file."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined

from ..color.spec import SPACES
from .metrics import MIN_PAIRS

Evaluation = dict[str, Any]
Entry = dict[str, Any]

MAX_CLASSES = 60
MAX_POINTS = 1500

_RETRIEVAL = {
    "mean_average_precision": "Mean average precision",
    "precision_at_10": "Precision at 10",
    "first_hit_error": "First-hit error",
}
_AGREEMENT = {"r_squared": "r²", "rank_correlation": "Rank correlation"}
_RANK_AGREEMENT = {**_AGREEMENT, "rank_correlation_by_target": "Mean for a target"}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    # Each starts with its own heading.
    rows: Sequence[Sequence[str]]


def format_summary(evaluation: Evaluation) -> str:
    if "label" in evaluation:
        return (
            "{table} by {label}: {images:,} images, {classes:,} classes, {queries:,} queries"
        ).format_map(evaluation)
    first, second, rating, *group = evaluation["columns"]
    judged = "ranked" if evaluation["ranks"] else "rated"
    return (
        f"{evaluation['table']} against {evaluation['judgments']}: {evaluation['pairs']:,} pairs "
        f"of {first} and {second}, {judged} by {rating}"
        + "".join(f", grouped by {name}" for name in group)
    )


def iter_tables(evaluation: Evaluation) -> Iterator[Table]:
    methods, sweep = evaluation["methods"], evaluation["sweep"]
    if "label" in evaluation:
        yield from _iter_section("All queries", methods, sweep, _RETRIEVAL)
        return
    metrics = _RANK_AGREEMENT if evaluation["ranks"] else _AGREEMENT
    yield from _iter_section("All pairs", methods, sweep, metrics)
    for index, group in enumerate(methods[0]["groups"]):
        if group["pairs"] < MIN_PAIRS:
            continue
        group_methods, group_sweep = (
            [{**entry, **entry["groups"][index]} for entry in entries]
            for entries in (methods, sweep)
        )
        title = f"{group['group']} ({group['pairs']:,} pairs)"
        yield from _iter_section(title, group_methods, group_sweep, metrics)


def format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _iter_section(
    title: str, methods: list[Entry], sweep: list[Entry], metrics: dict[str, str]
) -> Iterator[Table]:
    rows = [[entry["name"], *(format_metric(entry[key]) for key in metrics)] for entry in methods]
    yield Table(title, ["Method", *metrics.values()], rows)
    for key, name in metrics.items() if sweep else ():
        values = {entry["hist"]: entry[key] for entry in sweep}
        rows = [
            [shape, *(format_metric(values.get(f"{space}:{shape}")) for space in SPACES)]
            for shape in dict.fromkeys(hist.split(":")[1] for hist in values)
        ]
        yield Table(f"{title}: {name.lower()} of intersection", ["Bins", *SPACES], rows)


def render_report(evaluation: Evaluation) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["metric"] = format_metric
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    details = (
        _build_class_context(evaluation)
        if "label" in evaluation
        else _build_scatter_context(evaluation)
    )
    return template.render(
        evaluation=evaluation,
        summary=format_summary(evaluation),
        tables=iter_tables(evaluation),
        **details,
    )


def _build_class_context(evaluation: Evaluation) -> dict[str, Any]:
    """Return each method's entry for the `MAX_CLASSES` classes with the most queries."""
    methods = evaluation["methods"]
    classes = list(zip(*(method["classes"] for method in methods), strict=True))
    shown = sorted(classes, key=lambda entries: -entries[0]["queries"])[:MAX_CLASSES]
    rows = [
        [
            str(entries[0]["label"]),
            *(format_metric(entry["mean_average_precision"]) for entry in entries),
        ]
        for entries in shown
    ]
    header = ["Class", *(method["name"] for method in methods)]
    return {
        "classes": shown,
        "class_table": Table("Mean average precision by class", header, rows),
        "classes_left_out": len(classes) - len(shown),
    }


def _build_scatter_context(evaluation: Evaluation) -> dict[str, Any]:
    step = -(-evaluation["pairs"] // MAX_POINTS)

    def build_axis(values: list[float]) -> dict[str, Any]:
        low, high = min(values), max(values)
        return {
            "ticks": [f"{tick:.3g}" for tick in np.linspace(low, high, 3)],
            "positions": [(value - low) / (high - low or 1) for value in values[::step]],
        }

    methods: list[Entry] = evaluation["methods"]
    return {
        "ratings": build_axis(evaluation["ratings"]),
        "scatters": [(method, build_axis(method["scores"])) for method in methods],
        "step": step,
    }
