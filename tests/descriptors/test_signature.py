import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from support.images import DEMO_IMAGES
from support.sql import query_scalar

from datasette_colorhist.descriptors.blob import serialize_blob
from datasette_colorhist.descriptors.signature.vector import (
    COLOR,
    DIMENSIONS,
    HEADER,
    TEXTURE,
    Signature,
    to_similarity,
)
from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.search.rerank import Reranking


def compute_values(rgb, alpha=None):
    return Signature.from_pixels(Pixels(np.asarray(rgb, np.uint8), alpha)).values


def compute_image_values(image):
    return compute_values(ImageOps.contain(image.convert("RGB"), (128, 128), Image.Resampling.BOX))


def make_solid_image(color, height=32, width=32):
    return np.full((height, width, 3), color, np.uint8)


def compute_squared_distances(query, rows):
    return ((np.asarray(rows, int) - query) ** 2).sum(axis=-1)


def sort_by_distance(query, rows):
    return compute_squared_distances(query, rows).argsort(kind="stable")


def rerank(query, pool):
    return Reranking(query, pool).scores


def rank_rows(query, rows):
    rows = np.asarray(rows)
    order = sort_by_distance(query, rows)
    return order[np.argsort(-rerank(query, rows[order]), kind="stable")].tolist()


def compress_jpeg(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


@pytest.fixture(scope="module")
def photos():
    return [Image.open(path).convert("RGB") for path in sorted(DEMO_IMAGES.glob("*.jpg"))[::2]]


@pytest.fixture(scope="module")
def collection(photos):
    return np.array([compute_image_values(photo) for photo in photos])


@pytest.fixture
def noise():
    return np.random.default_rng(0).integers(0, 256, (45, 61, 3), np.uint8)


def test_a_blob_is_small_and_round_trips(noise):
    blob = Signature(compute_values(noise)).pack()
    assert len(blob) <= 512
    assert Signature.unpack(blob).values.tolist() == compute_values(noise).tolist()


@pytest.mark.parametrize(
    "blob",
    [
        b"",
        serialize_blob(HEADER, bytes(5)),
        serialize_blob(HEADER._replace(variant=9), bytes(DIMENSIONS)),
    ],
)
def test_invalid_blob_is_rejected(blob):
    with pytest.raises(ColorhistError):
        Signature.unpack(blob)


def test_stored_values_do_not_drift():
    """Databases hold these numbers: to change them, change the header's variant too."""
    y, x = np.mgrid[:48, :64]
    actual = compute_values(np.dstack([4 * x, 5 * y, (x * x + 7 * y) % 256])).astype(int)
    assert DIMENSIONS == 299
    pinned = [3, 3, 39, 11, 25, 6, 12, 19, 10, 33, 14, 11, 51, 6, 17, 35, 5, 0, 0, 0, 0, 0, 36]
    assert actual[2::13] == pytest.approx(pinned, abs=1)


def test_similarity_follows_distance(collection, db):
    scores = to_similarity(np.array([0, 1, 2, 10**4, 255**2 * DIMENSIONS]))
    assert scores[0] == 1 and scores[-1] > 0 and (np.diff(scores) < 0).all()
    a, b = collection[:2]
    score = query_scalar(db, "signature_similarity(?, ?)", Signature(a).pack(), Signature(b).pack())
    assert score == to_similarity(compute_squared_distances(a, b))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 128), (128, 1), (2, 3), (5, 5), (128, 128)])
@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (0, 0, 255), (255, 0, 0)])
def test_a_plain_image_has_one_signature_at_any_size(shape, color):
    assert (
        abs(
            compute_values(make_solid_image(color, *shape)).astype(int)
            - compute_values(make_solid_image(color))
        ).max()
        <= 1
    )


def test_solid_colours_rank_by_distance():
    colors = [(205, 30, 30), (230, 70, 30), (240, 150, 30), (30, 30, 200)]
    assert rank_rows(
        compute_values(make_solid_image((200, 30, 30))),
        [compute_values(make_solid_image(c)) for c in colors],
    ) == [0, 1, 2, 3]


def test_mirroring_changes_nothing_but_rounding(noise):
    assert abs(compute_values(noise).astype(int) - compute_values(noise[:, ::-1])).max() <= 1


def test_transparent_pixels_are_ignored(noise):
    alpha = np.random.default_rng(1).choice(np.uint8([0, 90, 255]), noise.shape[:2])
    repainted = np.where(alpha[..., None] == 0, 255 - noise, noise)
    assert compute_values(noise, alpha).tolist() == compute_values(repainted, alpha).tolist()


def test_transparent_margin_and_uniform_alpha_are_ignored(noise):
    alpha = np.pad(np.full(noise.shape[:2], 100, np.uint8), (3, 8))
    padded = np.pad(noise, [(3, 8), (3, 8), (0, 0)])
    assert abs(compute_values(padded, alpha).astype(int) - compute_values(noise)).max() <= 1


def test_alpha_is_weight():
    red, blue = make_solid_image((200, 0, 0)), make_solid_image((0, 0, 200))
    both = np.hstack([red, blue])
    alpha = np.repeat(np.uint8([[255, 20]]), 32, axis=1).repeat(32, axis=0)
    assert rank_rows(compute_values(both, alpha), [compute_values(blue), compute_values(red)]) == [
        1,
        0,
    ]
    assert rank_rows(
        compute_values(both, alpha[:, ::-1]), [compute_values(blue), compute_values(red)]
    ) == [0, 1]


def test_the_subject_counts_for_more_than_a_plain_background():
    def compute_product_values(color, background):
        image = make_solid_image(background, 64, 64)
        image[14:50, 14:50] = color
        return compute_values(image)

    others = [
        compute_product_values((30, 60, 200), (255, 255, 255)),
        compute_product_values((200, 30, 30), (205, 205, 205)),
    ]
    assert rank_rows(compute_product_values((200, 30, 30), (255, 255, 255)), others) == [1, 0]


def test_texture_separates_images_of_the_same_colours():
    def draw_stripes(width):
        dark = np.arange(96) // width % 2
        return np.uint8([(230, 200, 60), (40, 60, 140)])[dark][None].repeat(96, axis=0)

    others = [compute_values(draw_stripes(6).swapaxes(0, 1)), compute_values(draw_stripes(8))]
    assert rank_rows(compute_values(draw_stripes(6)), others) == [1, 0]


@pytest.mark.parametrize(
    "alter",
    [
        lambda image: image.reduce(2),
        lambda image: compress_jpeg(image, 30),
        ImageOps.mirror,
        lambda image: ImageOps.crop(image, (image.width * 3 // 40, image.height * 3 // 40)),
        lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    ],
    ids=["halved", "jpeg", "mirrored", "cropped", "brighter"],
)
def test_an_altered_copy_finds_its_original(photos, collection, alter):
    firsts = [rank_rows(compute_image_values(alter(photo)), collection)[0] for photo in photos]
    assert firsts == list(range(len(photos)))


@pytest.mark.parametrize("name", ["chelsea", "coffee", "morisot-daffodils"])
def test_colour_outweighs_texture(name):
    photo = Image.open(DEMO_IMAGES / f"{name}.jpg")
    rotated = Image.fromarray(np.roll(photo, 1, axis=2))
    blurred = photo.filter(ImageFilter.GaussianBlur(6))
    assert rank_rows(
        compute_image_values(photo), [compute_image_values(rotated), compute_image_values(blurred)]
    ) == [1, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 2, 3, 11, 12, 400])
@pytest.mark.parametrize("spread", [2, 256])
def test_scores_keep_their_bounds(size, spread):
    query, *rows = np.random.default_rng(size).integers(0, spread, (size + 1, DIMENSIONS), np.uint8)
    rows = np.array(rows, np.uint8).reshape(size, DIMENSIONS)
    pool = rows[sort_by_distance(query, rows)]
    plain = to_similarity(compute_squared_distances(query, pool))
    scores = rerank(query, pool)
    # So every row outside the pool ranks below it by its plain similarity.
    assert ((plain.min() <= scores) & (scores < 1)).all()


def test_copies_score_alike_and_leave_the_rest_in_order(collection):
    query, rows = collection[0], collection[1:]
    rows = rows[sort_by_distance(query, rows)]
    copies = np.vstack([[query] * 3, rows.repeat(10, axis=0)])
    assert rerank(query, copies).tolist() == [1, 1, 1, *rerank(query, rows).repeat(10)]


@pytest.mark.filterwarnings("error")
def test_an_outsider_ranks_a_tight_cluster(collection):
    cluster = collection[1] + np.eye(30, DIMENSIONS, dtype=np.uint8)
    scores = rerank(collection[0], cluster[sort_by_distance(collection[0], cluster)])
    assert ((scores > 0) & (scores < 1)).all()


def test_a_chain_of_neighbours_outranks_a_nearer_cluster():
    rng = np.random.default_rng(0)
    query = np.full(DIMENSIONS, 20, np.uint8)
    chain = query + rng.integers(0, 2, (40, DIMENSIONS), np.uint8)
    cluster = query + rng.integers(0, 2, (20, DIMENSIONS), np.uint8)
    for half in (COLOR, TEXTURE):
        chain[:, half.stop - 1] += 4 * np.arange(1, 41, dtype=np.uint8)
        cluster[:, half.stop - 2] += 90
    rows = np.vstack([chain, cluster])
    assert max(sort_by_distance(query, rows)[:30]) >= len(chain)
    assert max(rank_rows(query, rows)[:30]) < len(chain)


@pytest.mark.parametrize("color", [0, 255])
def test_icons_that_differ_only_in_alpha_are_told_apart_by_shape(color):
    def compute_icon_values(side):
        y, x = abs(np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
        radius = np.hypot(x, y)
        shapes = [abs(radius - 0.8) < 0.15, abs(x - y) < 0.2, np.minimum(x, y) < 0.2, y % 0.7 < 0.2]
        rgb = np.full((side, side, 3), color, np.uint8)
        pixels = (Pixels(rgb, 255 * shape.astype(np.uint8)) for shape in shapes)
        return np.array([Signature.from_pixels(icon).values for icon in pixels], int)

    distances = np.square(compute_icon_values(128)[:, None] - compute_icon_values(96)).sum(axis=2)
    assert distances.argmin(axis=1).tolist() == [0, 1, 2, 3]
