"""The rerank stage of `auto`: diffusion over the nearest-neighbour graph of one pool of rows.

Two images are probably of one kind if a chain of near neighbours joins them. So each image is
linked to its nearest few, and those that a random walk from the query often visits move up.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats
from ..descriptors.signature.vector import COLOR, TEXTURE, to_similarity

# The cost grows with the square of the pool. A small pool orders the first page as well as a large
# one does, and a large one also orders the next pages better.
_POOL_SIZE = 400
_POOL_SIZE_IN_LARGE_TABLE = 100
MAX_ROWS_FOR_FULL_POOL = 20_000

# The exponent of the colour distance in the balanced distance. Texture has the rest.
_COLOR_WEIGHT = 0.6
# Squared distances below these are noise, as between two encodings of one image.
_COLOR_FLOOR = 400
_TEXTURE_FLOOR = 1600
# Similar texture cannot make up for different colour: the texture distance is at least this
# fraction of the colour distance.
_MIN_TEXTURE_RATIO = 0.15
_NEIGHBOUR_COUNT = 10
# The weight of an edge when only one of its ends has the other among its neighbours.
_ONE_WAY_WEIGHT = 0.1
_WALK_STEPS = 25
_DAMPING = 0.97
# Added to the visits, relative to their mean, so that distance orders the unvisited rows.
_MIN_VISITS = 0.01
# With this factor and a cube root, the scores of a pool span about the range of its similarities.
_RATIO_SCALE = 10

type Matrix = NDArray[np.float32]
type Signatures = NDArray[np.uint8]


def get_pool_size(row_count: int) -> int:
    return _POOL_SIZE if row_count <= MAX_ROWS_FOR_FULL_POOL else _POOL_SIZE_IN_LARGE_TABLE


class Reranking:
    """The graph of `query` and `pool`, which holds its nearest signatures, one to a row.

    The public arrays have a value for each row of `pool`, and all distances are squared.
    """

    def __init__(self, query: Signatures, pool: Signatures) -> None:
        # Equal signatures are one node, or they would use up each other's edges. The query is 0.
        nodes = {query.tobytes(): 0}
        rows = np.ascontiguousarray(pool).view(f"V{len(query)}").ravel().tolist()
        self.nodes = np.array([nodes.setdefault(row, len(nodes)) for row in rows], np.intp)
        values = np.frombuffer(b"".join(nodes), np.uint8).reshape(len(nodes), -1).astype(np.float32)
        color, texture = (_compute_squared_distances(values[:, part]) for part in (COLOR, TEXTURE))
        self.distances: Floats = (color[0] + texture[0]).take(self.nodes).astype(np.float64)
        self._log_distances = _balance_distances(color, texture)
        self.can_reorder = len(nodes) > 2

    @cached_property
    def balanced_distances(self) -> Floats:
        """Distances from the query in which colour and texture have fixed weights."""
        balanced = np.exp(self._log_distances[0]).take(self.nodes)
        return np.asarray(np.minimum(balanced, self.distances))

    @cached_property
    def support(self) -> Floats:
        """How often the walk visits each row, as a fraction of the maximum."""
        return (self._visits / self._visits[1:].max()).take(self.nodes).clip(max=1).astype(float)

    @cached_property
    def final_distances(self) -> Floats:
        """The distances to rank by: `balanced_distances / support`, softly capped at the radius.

        The radius is the pool's largest distance. So a row outside the pool, which keeps its plain
        distance, ranks below the whole pool.
        """
        if not self.can_reorder:
            return self.distances
        radius = self.distances.max()
        ratios = _RATIO_SCALE * self.balanced_distances / self.support / radius
        final: Floats = radius * (1 - 1 / np.cbrt(1 + ratios))
        return final

    @property
    def scores(self) -> Floats:
        return to_similarity(self.final_distances)

    def list_neighbours(self, row: int) -> list[int | None]:
        """Return the rows linked to `row`, by descending flow into it. None is the query."""
        flows = self._edges[self.nodes[row]] * self._visits / np.sqrt(self._edges.sum(axis=1))
        nodes = np.argsort(-flows, kind="stable")[: np.count_nonzero(flows)]
        return [int((self.nodes == node).argmax()) if node else None for node in nodes]

    @cached_property
    def _edges(self) -> Matrix:
        return _build_edges(self._log_distances)

    @cached_property
    def _visits(self) -> Matrix:
        """How often the walk visits each node, relative to the mean."""
        degrees = self._edges.sum(axis=1)
        transition = self._edges * (_DAMPING / degrees)
        steps = [transition[:, 0]]
        for _ in range(_WALK_STEPS - 1):
            steps.append(transition.dot(steps[-1]))
        # Any walk favours nodes of high degree, whatever the query.
        visits: Matrix = np.array(steps).sum(axis=0) / np.sqrt(degrees)
        return visits / visits[1:].mean() + np.float32(_MIN_VISITS)


def _compute_squared_distances(values: Matrix) -> Matrix:
    """Between all rows. Every sum is an integer that float32 holds exactly."""
    # NumPy knows that a matrix times its own transpose is symmetric, and does half the work.
    distances: Matrix = values @ values.T
    norms = distances.diagonal().copy()
    distances *= -2
    distances += norms
    distances += norms[:, None]
    return distances


def _balance_distances(color: Matrix, texture: Matrix) -> Matrix:
    """Return the log of a weighted geometric mean, in which neither part dominates.

    Both arguments are overwritten, because allocating costs more than the arithmetic.
    """
    np.maximum(texture, _MIN_TEXTURE_RATIO * color, out=texture)
    for part, floor, weight in [
        (color, _COLOR_FLOOR, _COLOR_WEIGHT),
        (texture, _TEXTURE_FLOOR, 1 - _COLOR_WEIGHT),
    ]:
        part += floor
        np.log(part, out=part)
        part *= weight
    color += texture
    return color


def _build_edges(log_distances: Matrix) -> Matrix:
    """Return symmetric weights between neighbours, scaled by the local density at both ends."""
    size = len(log_distances)
    # In a small collection, the full count would link everything to everything.
    count = min(_NEIGHBOUR_COUNT, math.isqrt(size))
    # Positive floats are in the order of their bits, and integers are faster to partition. The
    # lowest value in each row is on the diagonal.
    bits = log_distances.view(np.int32)
    is_neighbour = bits <= np.partition(bits, count, axis=1)[:, count, None]
    np.fill_diagonal(is_neighbour, False)
    start, end = np.divmod(np.flatnonzero(is_neighbour), size)
    distances = np.exp(log_distances[start, end])
    means = np.bincount(start, distances) / np.bincount(start)
    # The cap keeps an image far from a tight cluster from losing its edges to underflow.
    relative = np.minimum(distances / np.sqrt(means[start] * means[end]), 10)
    edges = np.zeros_like(log_distances)
    weights = np.exp(-2.5 * relative) * np.where(is_neighbour[end, start], 1, _ONE_WAY_WEIGHT)
    edges[start, end] = edges[end, start] = weights
    return edges
