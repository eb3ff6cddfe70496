import io

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont
from support.images import DEMO_IMAGES

from datasette_colorhist.color.naming import BASIC_COLORS
from datasette_colorhist.color.spaces import Colors
from datasette_colorhist.descriptors.histogram.counts import TOTAL, Histogram
from datasette_colorhist.descriptors.histogram.match import match_histogram
from datasette_colorhist.descriptors.subject.weights import SUBJECT_SPEC, compute_subject_histogram
from datasette_colorhist.descriptors.swatches.palette import MAX_PALETTE_COLORS, describe_subject
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.pixels import Pixels

DEMO = sorted(DEMO_IMAGES.iterdir())
SIDE = 256
Y, X = np.mgrid[:SIDE, :SIDE] / SIDE - 0.5
BACKDROPS = {
    "white": 255 + 0 * X,
    "grey": 200 + 0 * X,
    "gradient": 215 - 70 * Y,
    "vignette": 250 - 120 * (X * X + Y * Y),
}
PRODUCT_BOXES = {
    "middle": (70, 60, 186, 196),
    "small": (116, 116, 140, 140),
    "corner": (14, 16, 64, 70),
    "cut off": (60, 130, 196, 330),
    "touching every side": (0, 0, 255, 255),
    "touching top and bottom": (90, -10, 166, 266),
}


def make_studio_photo(color, backdrop="white", position="middle", noise=2, logo=None):
    """Return the pixels of a JPEG of an oval product with a soft shadow."""
    mask = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(mask).ellipse(PRODUCT_BOXES[position], 255)
    shadow = mask.rotate(0, translate=(6, 9)).filter(ImageFilter.GaussianBlur(7))
    wall = BACKDROPS[backdrop] * (1 - 0.3 * np.asarray(shadow) / 255)
    image = Image.fromarray(wall.astype(np.uint8)).convert("RGB")
    image.paste(color, mask=mask)
    if logo:
        image.paste(logo, (115, 110, 141, 130))
    noisy = image + np.random.default_rng(0).normal(0, noise, (SIDE, SIDE, 3))
    file = io.BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=75)
    return decode(file.getvalue()).pixels


def draw_patches(color, *patches, size=(120, 90)):
    image = Image.new("RGB", size, color)
    for patch_color, box in patches:
        image.paste(patch_color, box)
    return Pixels(np.asarray(image))


def compute_palette_fractions(pixels):
    return {swatch["hex"]: swatch["share"] for swatch in describe_subject(pixels).palette}


@pytest.mark.parametrize("position", PRODUCT_BOXES)
@pytest.mark.parametrize("backdrop", BACKDROPS)
@pytest.mark.parametrize(
    ("color", "word"), [("#c0202a", "red"), ("#161616", "black"), ("#8fc4ec", "blue")]
)
def test_a_studio_backdrop_is_not_the_subject(color, word, backdrop, position):
    subject = describe_subject(make_studio_photo(color, backdrop, position))
    assert subject.tags.main_color == subject.palette[0]["name"] == word
    assert match_histogram(subject.histogram, word) > 0.7
    assert match_histogram(subject.histogram, "white") < 0.2


def test_grey_product_is_not_classified_as_shadow():
    assert describe_subject(make_studio_photo("#a8a8a8")).tags.main_color == "gray"


@pytest.mark.parametrize("logo", [None, "navy"])
@pytest.mark.parametrize("color", ["#eeeeec", "#f8f8f8", "white"])
def test_a_white_product_on_white_is_white(color, logo):
    subject = describe_subject(make_studio_photo(color, logo=logo))
    assert subject.tags.main_color == "white"
    assert match_histogram(subject.histogram, "white") > 0.7


def test_the_hole_in_a_ring_is_backdrop():
    image = Image.new("RGB", (128, 128), "white")
    ImageDraw.Draw(image).ellipse((14, 14, 114, 114), outline="gold", width=5)
    assert compute_palette_fractions(Pixels(np.asarray(image))) == {"#ffd700": 1}


def test_a_hairline_frame_does_not_hide_the_backdrop():
    framed = draw_patches("gray", ("white", (1, 1, 119, 89)), ("green", (50, 30, 70, 60)))
    assert compute_palette_fractions(framed) == {"#008000": 1}


@pytest.mark.parametrize("noise", [1, 3, 5])
def test_backdrop_is_detected_despite_noise(noise):
    clean = draw_patches("#e6e6e6", ("red", (45, 30, 75, 60))).rgb
    noisy = clean + np.random.default_rng(0).normal(0, noise, clean.shape)
    assert (
        match_histogram(
            compute_subject_histogram(Pixels(noisy.clip(0, 255).astype(np.uint8))), "red"
        )
        > 0.7
    )


def test_vivid_backdrop_ranks_second_in_the_palette():
    rgb = draw_patches("#2060d0").rgb.copy()
    rgb[30:60, 45:75] = np.linspace((255, 240, 20), (205, 185, 10), 30)
    subject = describe_subject(Pixels(rgb))
    assert [swatch["name"] for swatch in subject.palette] == ["yellow", "blue"]
    assert subject.palette[1]["share"] > 0.25


def draw_lettering(ground, ink, text, font_size, format):
    image, file = Image.new("RGB", (600, 400), ground), io.BytesIO()
    ImageDraw.Draw(image).text((300, 200), text, ink, ImageFont.load_default(font_size), "mm")
    image.save(file, format)
    return decode(file.getvalue()).pixels


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("ground", "ink", "text", "font_size", "word"),
    [
        ("#f4ed0c", "#1c3331", "BIG\nSALE", 150, "yellow"),
        ("#d02020", "white", "Annual report", 60, "red"),
        ("#f4b6c8", "black", "A title", 40, "pink"),
        ("white", "#0096d1", "acme", 35, "blue"),
        ("white", "#1f2a64", "acme", 45, "blue"),
        ("white", "#1e943b", "acme & co", 110, "green"),
    ],
)
def test_poster_is_its_ground_and_logo_is_its_ink(ground, ink, text, font_size, word, format):
    pixels = draw_lettering(ground, ink, text, font_size, format)
    assert describe_subject(pixels).tags.main_color == word


def test_flat_cover_with_a_small_disc_is_its_ground():
    image = Image.new("RGB", (128, 128), "#d6168b")
    ImageDraw.Draw(image).ellipse((49, 49, 79, 79), "#2244cc")
    assert describe_subject(Pixels(np.asarray(image))).tags.main_color == "pink"


def test_trousers_are_the_subject_against_a_wall_and_a_floor():
    rng = np.random.default_rng(0)
    lightness = np.linspace(245, 190, 90) + np.zeros((128, 1))
    lightness[95:] = rng.normal(180, 6, (33, 90))
    lightness[:115, 31:43] = lightness[:115, 47:59] = rng.normal(25, 4, (115, 12))
    lightness[:40, 43:47] = 25
    rgb = lightness[..., None].repeat(3, axis=2).astype(np.uint8)
    assert describe_subject(Pixels(rgb)).tags.main_color == "black"


def test_tiny_spot_is_not_the_subject():
    assert (
        describe_subject(draw_patches("white", ("black", (50, 50, 51, 52)))).tags.main_color
        == "white"
    )


@pytest.mark.parametrize("size", [(1, 1), (1, 128), (128, 2), (8, 8), (128, 96)])
@pytest.mark.parametrize(
    ("color", "word"), [("#ffffff", "white"), ("#000000", "black"), ("#c0392b", "red")]
)
def test_solid_image_has_a_one_colour_palette(color, word, size):
    subject = describe_subject(draw_patches(color, size=size))
    assert subject.palette == [{"hex": color, "share": 1, "name": word}]
    assert subject.tags.main_color == word


DESIGNS = {
    "halves": draw_patches("white", ("red", (0, 45, 120, 90))),
    "a narrow band at the side": draw_patches("white", ("navy", (108, 0, 120, 90))),
    "a band across the middle": draw_patches("white", ("red", (0, 30, 120, 60))),
    "tricolour": draw_patches("white", ("blue", (0, 0, 40, 90)), ("red", (80, 0, 120, 90))),
    "cross": draw_patches("#006aa7", ("gold", (0, 36, 120, 54)), ("gold", (36, 0, 54, 90))),
    "quarters": draw_patches("white", ("black", (0, 0, 60, 45)), ("black", (60, 45, 120, 90))),
    "stripes": draw_patches("white", *[("navy", (x, 0, x + 4, 90)) for x in range(3, 115, 10)]),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_flat_design_is_weighted_by_area(design):
    pixels = DESIGNS[design]
    colors, counts = np.unique(pixels.rgb.reshape(-1, 3), axis=0, return_counts=True)
    areas = {f"#{c.tobytes().hex()}": n / counts.sum() for c, n in zip(colors, counts, strict=True)}
    assert compute_palette_fractions(pixels) == pytest.approx(areas, abs=0.003)


def test_a_landscape_keeps_its_sky():
    rng = np.random.default_rng(0)
    rgb = rng.normal((70, 115, 50), 12, (96, 128, 3)) * rng.uniform(0.5, 1.3, (96, 128, 1))
    sky = np.arange(96)[:, None] < 50 + 8 * np.sin(np.arange(128) / 15)
    rgb[sky] = np.linspace((80, 140, 215), (190, 215, 240), 96)[sky.nonzero()[0]]
    histogram = compute_subject_histogram(Pixels(rgb.clip(0, 255).astype(np.uint8)))
    assert match_histogram(histogram, "blue") == pytest.approx(sky.mean(), abs=0.15)


def test_scene_is_weighted_towards_the_centre():
    rgb = np.random.default_rng(0).integers(0, 140, (96, 128, 3), np.uint8)
    rgb[32:64, 44:84] = 245
    assert describe_subject(Pixels(rgb)).tags.main_color == "white"


@pytest.mark.parametrize("hidden", ["white", "black", "lime"])
def test_transparent_pixels_do_not_count(hidden):
    rgb = draw_patches(hidden, ("white", (30, 20, 90, 70)), ("red", (50, 40, 70, 55))).rgb
    alpha = np.zeros((90, 120), np.uint8)
    alpha[20:70, 30:90] = 255
    assert compute_palette_fractions(Pixels(rgb, alpha)) == {"#ffffff": 0.9, "#ff0000": 0.1}


def test_cut_out_is_weighted_uniformly():
    rgb = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8).repeat(3, axis=1)
    alpha = np.zeros((20, 60), np.uint8)
    alpha[2:12, 3:33] = 255
    cut_out = Pixels(rgb, alpha)
    assert (
        compute_subject_histogram(cut_out).pack()
        == Histogram.from_pixels(cut_out, SUBJECT_SPEC).pack()
    )


def test_greys_lie_well_inside_their_bins():
    tints = np.array([(0, 0, 0), (4, 0, 0), (0, 4, 0), (0, 0, 4), (4, 4, 0), (0, 4, 4), (4, 0, 4)])
    rgb = (np.arange(252)[:, None, None] + tints).astype(np.uint8).T
    bins = SUBJECT_SPEC.find_bins(Colors(rgb))
    assert len(np.unique(bins % (SUBJECT_SPEC.shape[1] * SUBJECT_SPEC.shape[2]))) == 1


def assert_valid_subject(pixels):
    subject = describe_subject(pixels)
    assert Histogram.unpack(subject.histogram.pack()).counts.sum() == TOTAL
    assert subject.histogram.pack() == compute_subject_histogram(pixels).pack()
    assert subject.palette == describe_subject(Pixels(pixels.rgb.copy(), pixels.alpha)).palette
    assert 1 <= len(subject.palette) <= MAX_PALETTE_COLORS
    fractions = [swatch["share"] for swatch in subject.palette]
    assert fractions == sorted(fractions, reverse=True)
    assert sum(fractions) == pytest.approx(1)
    assert min(fractions) > 0
    assert {subject.tags.main_color, *(swatch["name"] for swatch in subject.palette)} <= {
        *BASIC_COLORS
    }
    return subject


@pytest.mark.filterwarnings("error")
def test_random_images_give_valid_subjects():
    rng = np.random.default_rng(5)
    for _ in range(300):
        height, width = rng.choice([1, 2, 7, 8, 9, 40, 128], 2)
        spread = rng.choice([0, 2, 30, 200])
        rgb = rng.normal(rng.integers(0, 256, 3), spread, (height, width, 3)).clip(0, 255)
        rgb[rng.integers(height) :, rng.integers(width) :] = rng.integers(0, 256, 3)
        alpha = None
        if rng.random() < 0.5:
            is_visible = rng.random((height, width)) < rng.choice([0, 0.6, 0.95])
            alpha = (is_visible * rng.choice([1, 130, 255])).astype(np.uint8)
            alpha[rng.integers(height), rng.integers(width)] = 1
        assert_valid_subject(Pixels(rgb.astype(np.uint8), alpha))


def test_photographs_give_small_histograms_and_colours_that_they_contain():
    sizes = []
    for path in DEMO[::3]:
        pixels = decode(path.read_bytes()).pixels
        subject = assert_valid_subject(pixels)
        sizes.append(len(subject.histogram.pack()))
        for swatch in subject.palette:
            distances = np.abs(pixels.rgb - np.array(ImageColor.getrgb(swatch["hex"]))).max(axis=2)
            assert distances.min() <= 12, (path.name, swatch)
    assert np.mean(sizes) < 350


def test_a_muted_painting_keeps_its_colours():
    tones = np.array([[0x82, 0x8D, 0x87], [0x7A, 0x90, 0x9C], [0xA0, 0x9C, 0x88]], np.uint8)
    strokes = np.random.default_rng(0).integers(0, 3, (12, 16)).repeat(8, 0).repeat(8, 1)
    assert set(compute_palette_fractions(Pixels(tones[strokes]))) == {
        "#828d87",
        "#7a909c",
        "#a09c88",
    }
