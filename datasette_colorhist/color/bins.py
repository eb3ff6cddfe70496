"""The membership of each histogram bin in a term."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .perception import apply_ramp, compute_distance, compute_similarity, find_cells, to_perceptual
from .scoring import get_shade_points
from .spaces import Colors, Floats
from .spec import Spec
from .terms import Term, get_cell_memberships

# Photographs favour the dull end of a bin, so pixel frequency is modelled as falling by this power
# of chroma. The offset keeps it finite at grey.
_DULLNESS_POWER = 4
_DULL_CHROMA = 2.0
# The mean memberships that map to 0 and to 1.
_MEMBERSHIP_RAMP = (0.05, 0.8)


class _Samples(NamedTuple):
    """Colours sampled over the gamut, sorted by bin. Those in `bins[i]` begin at `starts[i]`."""

    points: Floats
    frequencies: Floats
    bins: NDArray[np.int32]
    starts: NDArray[np.intp]


def compute_bin_memberships(term: Term, spec: Spec) -> Floats:
    """Return 0..1 for each bin: its mean membership in a word, or its max similarity to a shade.

    The maximum lets a bin match a shade that lies just across its boundary.
    """
    points, frequencies, bins, starts = _sample_gamut(spec)
    if shades := get_shade_points(term):
        distances = np.min([compute_distance(shade, points) for shade in shades], axis=0)
        values = compute_similarity(np.minimum.reduceat(distances, starts))
    else:
        weighted = get_cell_memberships(term)[find_cells(points)] * frequencies
        values = np.add.reduceat(weighted, starts) / np.add.reduceat(frequencies, starts)
    result = np.zeros(spec.bins)
    result[bins] = apply_ramp(values, *_MEMBERSHIP_RAMP)
    if term.is_shade:
        result[spec.find_bins(Colors(np.array(term.rgb, np.uint8)[:, None]))] = 1
    return result


@lru_cache(maxsize=8)
def _sample_gamut(spec: Spec) -> _Samples:
    levels = np.linspace(0, 255, 33).round().astype(np.uint8)
    lattice = np.stack(np.meshgrid(levels, levels, levels)).reshape(3, -1)
    bins = spec.find_bins(Colors(lattice))

    # The lattice misses thin bins at the edge of the gamut. Use the colour nearest to the centre of
    # such a bin, unless it is more than one bin away, which means that the bin is out of gamut.
    missed = np.flatnonzero(np.bincount(bins, minlength=spec.bins) == 0)
    substitutes = spec.space.to_rgb(spec.compute_centres()[:, missed])
    substitute_bins = spec.find_bins(Colors(substitutes))
    steps = np.subtract(
        np.unravel_index(missed, spec.shape), np.unravel_index(substitute_bins, spec.shape)
    )
    is_adjacent = np.abs(steps).max(axis=0) <= 1
    bins = np.concatenate([bins, missed[is_adjacent]])
    rgb = np.concatenate([lattice, substitutes[:, is_adjacent]], axis=1)

    order = bins.argsort(kind="stable")
    points = to_perceptual(Colors(rgb.take(order, axis=1)))
    frequencies = (np.hypot(points[1], points[2]) + _DULL_CHROMA) ** -_DULLNESS_POWER
    return _Samples(points, frequencies, *np.unique(bins[order], return_index=True))
