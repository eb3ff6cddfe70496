import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support.images import DEMO_IMAGES

from datasette_colorhist.descriptors.signature.vector import Signature
from datasette_colorhist.descriptors.subject.frame import find_content_box, remove_frame
from datasette_colorhist.descriptors.subject.weights import weight_pixels
from datasette_colorhist.descriptors.swatches.palette import describe_subject
from datasette_colorhist.imaging.decode import decode

PHOTOS = sorted(DEMO_IMAGES.iterdir())[::3]
TARGET = ["cyan", "green", "yellow", "red", "magenta", "white", "gray", "blue"]


def to_jpeg_pixels(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=75)
    return decode(file.getvalue()).pixels


def compute_signature(pixels):
    return Signature.from_pixels(pixels).values.astype(int)


@pytest.fixture(scope="module")
def originals():
    return np.array([compute_signature(decode(path).pixels) for path in PHOTOS])


@pytest.mark.parametrize("border", [(30, 0), (190, 0), (0, 25), (0, 120), (40, 40)])
@pytest.mark.parametrize("color", ["black", "white"])
def test_a_copy_with_bars_is_nearest_to_its_original(originals, color, border):
    for index, path in enumerate(PHOTOS):
        with Image.open(path) as image:
            copy = compute_signature(
                to_jpeg_pixels(ImageOps.expand(image.convert("RGB"), border, color))
            )
        assert np.square(originals - copy).sum(axis=1).argmin() == index, path.name


def test_textured_frame_and_mount_have_zero_weight():
    with Image.open(DEMO_IMAGES / "coffee.jpg") as image:
        mounted = ImageOps.expand(image.resize((320, 192)), 48, "ivory")
    grain = np.random.default_rng(0).normal(0, 9, (96, 128, 1)).repeat(4, 0).repeat(4, 1)
    framed = Image.fromarray((grain + np.array([120, 80, 40])).astype(np.uint8))
    framed.paste(mounted, (48, 48))
    weights = weight_pixels(to_jpeg_pixels(framed)).weights.reshape(96, 128)
    assert weights[27:69, 27:101].all()
    weights[24:72, 24:104] = 0
    assert not weights.any()


@pytest.mark.parametrize("rotation_count", [0, 1, 2])
@pytest.mark.parametrize(
    ("stand", "skew"), [("#181818", 0), ("#181818", 2), ("#777777", -1), ("#efe6cc", 0)]
)
def test_copy_stand_and_colour_target_are_cropped(stand, skew, rotation_count):
    sheet = Image.new("RGB", (320, 400), "#efe6cc")
    ImageDraw.Draw(sheet).polygon([(145, 60), (175, 60), (230, 340), (90, 340)], "#2850a8")
    scene = Image.new("RGB", (400, 540), stand)
    scene.paste(sheet, (40, 35))
    scene = scene.rotate(skew, Image.Resampling.BICUBIC, fillcolor=stand)
    for index, color in enumerate(TARGET):
        scene.paste(color, (40 + 40 * index, 470, 80 + 40 * index, 520))
    pixels = to_jpeg_pixels(scene.rotate(90 * rotation_count, expand=True))
    first = describe_subject(pixels).palette[0]
    assert first["name"] == "blue"
    assert first["share"] > 0.9
    red, green, _ = remove_frame(pixels).rgb.astype(int).T
    assert (red - green).max() < 60


def draw_shapes(background, *shapes):
    image = Image.new("RGB", (400, 300), background)
    for shape, box, color in shapes:
        getattr(ImageDraw.Draw(image), shape)(box, color)
    return image


UNFRAMED = {
    "a product on white": draw_shapes("white", ("ellipse", (60, 40, 340, 260), "red")),
    "a bag with a flat base": draw_shapes(
        "white",
        ("ellipse", (30, 60, 370, 420), "brown"),
        ("rectangle", (0, 240, 400, 300), "white"),
    ),
    "a box with a label": draw_shapes(
        "white",
        ("rectangle", (60, 40, 340, 260), "navy"),
        ("rectangle", (170, 130, 230, 170), "gold"),
    ),
    "a flag": draw_shapes("white", ("rectangle", (0, 100, 400, 200), "red")),
    "a night sky": draw_shapes("black", ("ellipse", (150, 100, 250, 200), "ivory")),
    "nothing": draw_shapes("black"),
}


@pytest.mark.parametrize("name", UNFRAMED)
def test_plain_background_is_not_a_frame(name):
    pixels = to_jpeg_pixels(UNFRAMED[name])
    assert find_content_box(pixels) == (slice(0, 96), slice(0, 128))
    assert remove_frame(pixels) is pixels
