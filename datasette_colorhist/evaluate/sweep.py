"""Lee, Xin and Westland's 36 models, in which each axis spans just the collection's colours."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from ..color.spaces import Colors, Floats
from ..color.spec import SPACES, Spec
from ..descriptors.histogram.counts import Histogram
from ..imaging.pixels import Pixels
from ..ingest.report import ProgressBar
from .models import MODELS, Model

# Fine enough to stand for HSV's hue and saturation themselves.
_HSV_STEPS = 3600


@dataclass(frozen=True)
class ScaledModel(Model):
    """Its histograms are never stored, since they change with the collection."""

    spec: Spec


# The uneven ones need a space whose first axis is lightness.
SWEEP = [
    *(
        ScaledModel("intersect", Spec(space, (levels, levels, levels)))
        for levels in (4, 8, 12, 16, 20)
        for space in SPACES.values()
    ),
    *(
        ScaledModel("intersect", Spec(SPACES[name], shape))
        for shape in ((1, 8, 8), (2, 16, 16))
        for name in ("lab", "lch", "opponent")
    ),
]


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    return ProgressBar(items, description, total, leave=False, miniters=1, disable=None)


def get_models(*, sweep: bool) -> list[Model]:
    return [*MODELS, *SWEEP] if sweep else [*MODELS]


def serialize_results(results: dict[Model, dict[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {"methods": [], "sweep": []}
    for model, metrics in results.items():
        part = "sweep" if isinstance(model, ScaledModel) else "methods"
        entries[part].append({**model.to_json(), **metrics})
    return entries


def compute_scaled_histograms(
    images: Iterable[tuple[int, Pixels]],
) -> dict[int, dict[ScaledModel, bytes]]:
    """Return each image's histogram for each model in `SWEEP`, by serial.

    The ranges are known only after the last image, so the pixels are spooled to a temporary file.
    """
    low, high = np.full((len(SPACES), 3, 1), np.inf), np.full((len(SPACES), 3, 1), -np.inf)
    serials = []
    with TemporaryFile() as spool:
        for serial, pixels in images:
            rgb, weights = _select_visible(pixels)
            coordinates = _compute_coordinates(rgb)
            low = np.minimum(low, coordinates.min(axis=2, keepdims=True))
            high = np.maximum(high, coordinates.max(axis=2, keepdims=True))
            pickle.dump((rgb, weights), spool)
            serials.append(serial)
        spool.seek(0)
        span = np.where(high > low, high - low, 1)
        histograms = {}
        for serial in track_progress(serials, "Counting colours"):
            rgb, weights = pickle.load(spool)
            scaled = dict(zip(SPACES, (_compute_coordinates(rgb) - low) / span, strict=True))
            histograms[serial] = {
                model: _pack_histogram(model.spec, scaled[model.spec.space.name], weights)
                for model in SWEEP
            }
    return histograms


def _select_visible(pixels: Pixels) -> tuple[Any, Any]:
    """Return the visible colours, of shape (3, pixels), and their alpha weights or None."""
    rgb = pixels.rgb.reshape(-1, 3).T
    if pixels.alpha is None:
        return rgb, None
    alpha = pixels.alpha.ravel()
    return rgb[:, alpha > 0], alpha[alpha > 0]


def _compute_coordinates(rgb: Any) -> Floats:
    """Return shape (spaces, 3, pixels), in arbitrary units: each axis is scaled later."""
    colors = Colors(np.ascontiguousarray(rgb))
    hsv: list[Any] = [
        colors.quantize_hue(_HSV_STEPS),
        colors.quantize_saturation(_HSV_STEPS),
        colors.value,
    ]
    by_space = {
        "rgb": colors.rgb,
        "hsv": np.stack(hsv),
        "lab": colors.lab,
        "lch": colors.lch,
        "xyz": colors.relative_xyz,
        "opponent": colors.opponent,
    }
    return np.array([by_space[name] for name in SPACES], np.float64)


def _pack_histogram(spec: Spec, scaled: Floats, weights: Any) -> bytes:
    levels = np.array(spec.shape)[:, None]
    positions = np.minimum((scaled * levels).astype(np.intp), levels - 1)
    bins = np.ravel_multi_index(tuple(positions), spec.shape)
    return Histogram.from_weights(spec, np.bincount(bins, weights, spec.bins)).pack()
