import io

import numpy as np
import pytest
from PIL import Image
from support.images import DEMO_IMAGES, encode_pixels, generate_patchwork

from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.imaging import icc
from datasette_colorhist.imaging.decode import decode

IMAGE = generate_patchwork(np.random.default_rng(1), (300, 200))
WITH_ALPHA = np.dstack([IMAGE, IMAGE[..., 0]])


def has_same_pixels(first, second):
    left, right = decode(first).pixels, decode(second).pixels
    return np.array_equal(left.rgb, right.rgb) and np.array_equal(left.alpha, right.alpha)


def test_a_path_in_every_form(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    content = encode_pixels(IMAGE)
    (tmp_path / "a.png").write_bytes(content)
    for source in tmp_path / "a.png", str(tmp_path / "a.png"), "~/a.png", bytearray(content):
        assert has_same_pixels(source, content)


@pytest.mark.parametrize("pixels", [IMAGE, WITH_ALPHA, IMAGE[..., 0], IMAGE[::2, ::-1]])
def test_an_array_is_the_same_as_its_png(pixels):
    for array in pixels, pixels / 255, (pixels / 255).astype(np.float16):
        assert has_same_pixels(array, encode_pixels(pixels))


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_a_pillow_image_is_rotated_and_converted_as_its_file_is(format, is_loaded):
    tags = Image.Exif()
    tags[274] = 6
    content = encode_pixels(IMAGE, format, exif=tags, icc_profile=icc.build_adobe_rgb_profile())
    image, untouched = Image.open(io.BytesIO(content)), Image.open(io.BytesIO(content))
    if is_loaded:
        image.load()
    assert has_same_pixels(image, content)
    assert (image.tobytes(), image.size) == (untouched.tobytes(), untouched.size)
    assert image.getexif().get(274) == untouched.getexif().get(274)


def test_an_opened_jpeg_is_reduced_as_its_file_is_but_keeps_its_size():
    with Image.open(DEMO_IMAGES / "coffee.jpg") as load_photo:
        content = encode_pixels(load_photo.resize((1600, 1200)), "JPEG")
    image = Image.open(io.BytesIO(content))
    assert has_same_pixels(image, content)
    assert np.asarray(image).shape == (1200, 1600, 3)


@pytest.mark.parametrize("mode", ["I", "F"])
def test_levels_of_8_bits_in_a_wider_mode_are_not_taken_for_black(mode):
    grey = Image.fromarray(np.uint8([[0, 60, 128, 255]]))
    assert has_same_pixels(grey.convert(mode), grey)


def test_edits_and_the_chosen_frame_count():
    red, blue = (Image.new("RGB", (8, 8), name) for name in ("red", "blue"))
    image = Image.open(io.BytesIO(encode_pixels(red, "TIFF", save_all=True, append_images=[blue])))
    image.seek(1)
    assert has_same_pixels(image, blue)
    image.paste("red", (0, 0, 8, 8))
    assert has_same_pixels(image, red)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBX", "CMYK", "YCbCr", "HSV"])
def test_pillows_modes(mode):
    white = Image.new("RGB", (4, 4), "white").convert(mode)
    assert (decode(white).pixels.rgb == 255).all()


def open_closed_image():
    with Image.open(DEMO_IMAGES / "coffee.jpg") as image:
        return image


@pytest.mark.parametrize(
    "source, message",
    [
        (IMAGE.astype(float).clip(1, 200), "floats from 0 to 1, but got values from .* to 200"),
        (np.full((2, 2), -1.0), "from -1 to -1"),
        (np.array([[0.5, np.nan]]), "NaN"),
        (IMAGE.astype(np.int64), "uint8.* but got int64"),
        (IMAGE > 9, "but got bool"),
        (np.zeros((3, 20, 20), np.uint8), r"but got \(3, 20, 20\)"),
        (np.zeros(5, np.uint8), r"but got \(5,\)"),
        (np.zeros((0, 5, 3)), r"but got \(0, 5, 3\)"),
        (Image.new("RGB", (0, 3)), "0 x 3"),
        (open_closed_image(), "closed"),
        ("no/such.jpg", "'such.jpg' cannot be read: No such file"),
        ("a\0b", "cannot be read"),
        (DEMO_IMAGES, "is a folder"),
        ("https://example.org/a.jpg", "URL"),
        (None, "a path, bytes, a Pillow image or a NumPy array, but got NoneType"),
        ([[1, 2]], "but got list"),
    ],
    ids=lambda value: "",
)
def test_anything_else_is_explained(source, message):
    with pytest.raises(ColorhistError, match=message):
        decode(source)
