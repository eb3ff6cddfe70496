import numpy as np
import pytest
from support.reference_colors import compute_ciede2000 as compute_reference_ciede2000

from datasette_colorhist.color.perception import (
    compute_ciede2000,
    compute_distance,
    compute_shade_similarity,
    find_cells,
    get_cell_centres,
    get_gamut_cells,
    to_perceptual,
)
from datasette_colorhist.color.spaces import Colors


def make_random_colors(seed, count=5000):
    return Colors(np.random.default_rng(seed).integers(0, 256, (3, count), np.uint8))


def test_ciede2000_matches_coloraide():
    grays = Colors(np.tile(np.arange(0, 250, 5, dtype=np.uint8), (3, 100)))
    for first, second in [
        (make_random_colors(1), make_random_colors(2)),
        (make_random_colors(3), grays),
    ]:
        expected = compute_reference_ciede2000(first.lab.T, second.lab.T)
        assert compute_ciede2000(first.lab, second.lab) == pytest.approx(expected, abs=1e-4)


def test_distance_correlates_with_ciede2000_better_than_cielab():
    first = make_random_colors(4)
    steps = np.random.default_rng(5).integers(-25, 26, first.rgb.shape)
    second = Colors((first.rgb + steps).clip(0, 255).astype(np.uint8))
    expected = compute_reference_ciede2000(first.lab.T, second.lab.T)
    perceptual = compute_distance(to_perceptual(first), to_perceptual(second))
    euclidean = np.linalg.norm(first.lab - second.lab, axis=0)
    assert np.corrcoef(perceptual, expected)[0, 1] > np.corrcoef(euclidean, expected)[0, 1] + 0.1


def test_shade_similarity_decreases_strictly_with_distance():
    rgb = np.array([(224, 45, 45), (223, 45, 45), (200, 40, 50), (110, 70, 40)], np.uint8)
    same, adjacent, near, brown = compute_shade_similarity((224, 45, 45), Colors(rgb.T))
    assert same == pytest.approx(1)
    assert same > adjacent > near > 0.3
    assert brown < 0.02


def test_every_colour_is_near_the_centre_of_a_gamut_cell():
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    points = to_perceptual(Colors(np.stack(np.meshgrid(levels, levels, levels)).reshape(3, -1)))
    cells = find_cells(points)
    assert np.isin(cells, get_gamut_cells()[0]).all()
    assert compute_distance(points, get_cell_centres(cells)).max() < 2.7
