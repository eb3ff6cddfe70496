"""Which pairs of thumbnails match, and how their differences are labelled."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from support.copies import (
    add_signature,
    build_thumbnail,
    crop_image,
    decode_as_jpeg,
    load_photo,
    tint_sepia,
)

from datasette_colorhist.descriptors.keypoints.stored import StoredKeypoints
from datasette_colorhist.duplicates.check import match_thumbnails
from datasette_colorhist.duplicates.index import KeypointIndex, LookupLimits, find_candidates
from datasette_colorhist.duplicates.overlay import Resampler
from datasette_colorhist.duplicates.thumbnail import Thumbnail
from datasette_colorhist.errors import ColorhistError

PHOTOS = ["coffee", "chelsea", "morisot-reading", "nasa-as11-40-5874"]
EDITS = {
    "resized": (lambda image: ImageOps.scale(image, 0.45), ()),
    "stretched": (lambda image: image.resize((300, 360)), ("stretched",)),
    "mirrored": (ImageOps.mirror, ("mirrored",)),
    "quarter turn": (lambda image: image.rotate(90, expand=True), ("turned",)),
    "half turn": (lambda image: image.rotate(180), ("turned",)),
    "gray": (ImageOps.grayscale, ("black and white",)),
    "bars": (lambda image: ImageOps.expand(image, (0, 60), "white"), ("bars",)),
    "watermark": (add_signature, ("watermark",)),
    "cropped": (lambda image: crop_image(image, 0.3, 0.15, 0.85, 0.7), ("cropped",)),
    "combined": (
        lambda image: ImageOps.mirror(ImageOps.grayscale(crop_image(image, 0, 0.2, 0.75, 1))),
        ("cropped", "mirrored", "black and white"),
    ),
}


def check_images(first, second):
    return match_thumbnails(build_thumbnail(first), build_thumbnail(second))


def look_up_image(query, stored, query_quality=95, stored_quality=95):
    """Return the match that `query` finds through an index of the keypoints of `stored`."""
    keypoints = StoredKeypoints.from_pixels(decode_as_jpeg(stored, stored_quality).pixels).points
    parts = [(KeypointIndex.from_keypoints(keypoints, [len(keypoints)]), np.array([1]))]
    thumbnail = build_thumbnail(query, query_quality)
    (candidate,) = find_candidates(thumbnail.keypoints, parts, LookupLimits(12))
    return match_thumbnails(thumbnail, build_thumbnail(stored, stored_quality), candidate.placement)


def assert_found_in_either_order(original, copy, expected_labels, quality=95):
    forward = look_up_image(original, copy, stored_quality=quality)
    backward = look_up_image(copy, original, query_quality=quality)
    assert forward.differences == backward.differences[::-1] == ((), expected_labels)


def assert_no_pair_matches(images):
    thumbnails = [build_thumbnail(image) for image in images]
    pairs = [(i, j) for i in range(len(images)) for j in range(len(images)) if i != j]
    assert [(i, j) for i, j in pairs if match_thumbnails(thumbnails[i], thumbnails[j])] == []


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("kind", EDITS)
def test_edit_is_labelled_in_either_order(name, kind):
    edit, labels = EDITS[kind]
    original, copy = load_photo(name), edit(load_photo(name))
    forward, backward = check_images(original, copy), check_images(copy, original)
    assert forward.differences[1] == backward.differences[0] == labels
    is_lossy = kind in ("gray", "bars", "watermark", "cropped", "combined")
    assert (forward.more_complete, backward.more_complete) == ((0, 1) if is_lossy else (None, None))


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("edge_width", [0, 5])
@pytest.mark.parametrize("status_text", ["", "9:41"])
def test_phone_screenshot_is_found_and_has_bars(name, edge_width, status_text):
    original = ImageOps.expand(ImageOps.fit(load_photo(name), (450, 300)), edge_width, (8, 8, 8))
    screenshot = ImageOps.pad(original, (540, 1170), color="black")
    ImageDraw.Draw(screenshot).text((40, 20), status_text, "white", ImageFont.load_default(24))
    assert_found_in_either_order(original, screenshot, ("bars",))


def test_cropping_a_white_backdrop_is_not_labelled_as_bars():
    original = ImageOps.expand(draw_shirt((190, 40, 40)), (0, 60), "white")
    assert_found_in_either_order(original, crop_image(original, 0, 0.1, 1, 0.9), ("cropped",))


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_small_heavily_compressed_copy_is_found(name, scale):
    original = ImageOps.fit(load_photo(name), (192, 128))
    copy = ImageOps.scale(original, scale)
    assert look_up_image(original, copy, stored_quality=20).more_complete is None
    assert look_up_image(copy, original, query_quality=20).more_complete is None


@pytest.mark.parametrize("name", PHOTOS)
def test_small_blurred_copy_is_found(name):
    original = ImageOps.fit(load_photo(name), (192, 128))
    assert_found_in_either_order(original, original.filter(ImageFilter.GaussianBlur(1)), ())


def add_caption_band(image, text, opacity):
    image = image.copy()
    draw, (width, height) = ImageDraw.Draw(image, "RGBA"), image.size
    draw.rectangle((0, 0.84 * height, width, height), (0, 0, 0, opacity))
    draw.text((width / 2, 0.92 * height), text, "white", ImageFont.load_default(30), "mm")
    return image


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("opacity", [140, 255])
def test_caption_band_is_a_watermark(name, opacity):
    captioned = add_caption_band(load_photo(name), "Summer 2024", opacity)
    assert_found_in_either_order(load_photo(name), captioned, ("watermark",))


@pytest.mark.parametrize("step", [1.4, -1.4, 3.3, -9.0])
@pytest.mark.parametrize("count", [8, 13, 16])
def test_resampler_equals_a_dense_matrix(step, count):
    length = int(abs(step) * (count + 3))
    plane = np.random.default_rng(0).integers(0, 256, (length, 5), np.uint8)
    positions = length / 2 + step * (np.arange(count) - (count - 1) / 2)
    squared_distances = (np.arange(length) + 0.5 - positions[:, None]) ** 2
    weights = (1 - squared_distances / ((1.8 * step) ** 2 - 0.75)).clip(0) ** 2
    expected = weights @ plane / weights.sum(axis=1, keepdims=True)
    resampled = Resampler(length, length / 2, step, count).resample_rows(plane)
    assert resampled == pytest.approx(expected, abs=0.01)


def test_tone_changes_are_labelled():
    original = load_photo("nasa-as11-40-5874")
    assert "sepia" in check_images(original, tint_sepia(original)).differences[1]
    darker, lighter = check_images(
        original, ImageEnhance.Brightness(original).enhance(1.3)
    ).differences
    assert "darker" in darker and "lighter" in lighter


def test_score_falls_with_jpeg_quality():
    original = load_photo("coffee")
    scores = [
        match_thumbnails(build_thumbnail(original), build_thumbnail(original, q)).score
        for q in (95, 50, 12)
    ]
    assert 1 == scores[0] > scores[1] > scores[2] > 0.8


def test_different_photos_do_not_match():
    assert_no_pair_matches([load_photo(name) for name in PHOTOS])


def test_blank_images_do_not_match():
    assert check_images(*[Image.new("RGB", (300, 200), "white")] * 2) is None


@pytest.mark.parametrize("size", [(1, 1), (3, 400), (400, 2), (9, 9), (20, 30)])
def test_tiny_images_do_not_match(size):
    noise = np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8)
    assert_no_pair_matches([*map(Image.fromarray, noise), load_photo("coffee")])


def test_corrupt_thumbnail_raises():
    with pytest.raises(ColorhistError, match="thumbnail is damaged"):
        Thumbnail(b"\xff\xd8\xff\xe0 and no more")


def test_different_sunsets_do_not_match():
    def draw_sunset(seed):
        random = np.random.default_rng(seed)
        y, x = np.mgrid[:300, :450]
        sun = np.hypot(x - 225, y - 150)
        waves = Image.fromarray(random.normal(0, 5, (100, 40)).astype("f")).resize((450, 300))
        light = np.where(y < 180, 90 + y / 2 + 90 * np.exp(-sun / 60), 50 + np.asarray(waves))
        light[sun < 14] = 255
        return Image.fromarray((light[..., None] * [1, 0.6, 0.3]).clip(0, 255).astype(np.uint8))

    assert_no_pair_matches([draw_sunset(seed) for seed in range(4)])


def draw_page(seeds):
    """Draw a page with a fixed heading, and a line of random words for each seed."""
    image = Image.new("RGB", (620, 877), "white")
    draw = ImageDraw.Draw(image)
    draw.text((60, 50), "Annual report of the society", "black", ImageFont.load_default(34))
    for line, seed in enumerate(seeds):
        letters = np.random.default_rng(seed).choice(list("etaoinshrdlu   "), 75)
        draw.text((60, 130 + 22 * line), "".join(letters), "black", ImageFont.load_default(14))
    return image


def test_different_pages_do_not_match():
    one_line_differs = [*range(12), 99, *range(13, 30)]
    assert_no_pair_matches(
        [draw_page(s) for s in (range(30), range(30, 60), one_line_differs, range(16))]
    )
    assert match_thumbnails(
        build_thumbnail(draw_page(range(30))), build_thumbnail(draw_page(range(30)), quality=40)
    )


@pytest.mark.parametrize("scale", [0.31, 0.45, 0.56, 0.77, 0.9])
def test_resized_page_is_found(scale):
    original = draw_page(range(30))
    # A shorter paragraph in the lower half, since uniform text alone has no stable keypoints.
    original.paste("white", (300, 500, 620, 640))
    assert_found_in_either_order(original, ImageOps.scale(original, scale), (), quality=60)


def draw_shirt(color, backdrop="white", logo=None):
    """Draw a shirt with fixed folds in the RGB `color`, on a color name or an image."""
    outline = [(130, 60), (270, 60), (360, 140), (320, 180), (285, 150), (285, 350)]
    outline += [(400 - x, y) for x, y in outline[:1:-1]]
    mask = Image.new("L", (400, 400))
    ImageDraw.Draw(mask).polygon(outline, 255)
    folds = np.asarray(load_photo("chelsea").convert("L").resize((400, 400)))[..., None] / 2 - 60
    cloth = Image.fromarray((folds + color).clip(0, 255).astype(np.uint8))
    if logo:
        ImageDraw.Draw(cloth).text((200, 170), logo, "white", ImageFont.load_default(40), "mm")
    background = Image.new("RGB", mask.size, backdrop) if isinstance(backdrop, str) else backdrop
    return Image.composite(cloth, background.resize(mask.size), mask)


@pytest.mark.parametrize("backdrop", ["white", "#e6e6e6", load_photo("morisot-reading")])
def test_colorways_do_not_match(backdrop):
    neutrals = [(35, 35, 35), (125, 125, 125), (215, 215, 215)]
    colors = [(190, 40, 40), (40, 80, 190), (40, 120, 50), (30, 40, 85), (115, 75, 40)]
    assert_no_pair_matches([draw_shirt(color, backdrop) for color in neutrals + colors])


def test_products_with_different_logos_do_not_match():
    assert_no_pair_matches([draw_shirt((40, 80, 190), logo=logo) for logo in (None, "AB", "XO")])


def test_edited_product_photo_matches():
    original = draw_shirt((190, 40, 40))
    lighter = ImageEnhance.Brightness(original).enhance(1.2)
    for copy in (
        ImageOps.grayscale(original),
        tint_sepia(original),
        lighter,
        ImageOps.mirror(original),
    ):
        assert check_images(original, copy)


@pytest.mark.parametrize("name", PHOTOS)
def test_frames_with_a_moved_subject_do_not_match(name):
    def draw_frame(left):
        image = load_photo(name)
        image.paste(load_photo("seeding").resize((50, 70)), (left, image.height // 2))
        return image

    assert_no_pair_matches([draw_frame(left) for left in (40, 50, 200, 210)])


def test_frames_with_a_moved_camera_do_not_match():
    scene = load_photo("coffee")
    panned = [crop_image(scene, left, 0.1, left + 0.8, 0.9) for left in (0.05, 0.08)]
    assert_no_pair_matches(
        [*panned, crop_image(scene.rotate(1.5, Image.BICUBIC), 0.05, 0.1, 0.85, 0.9)]
    )
