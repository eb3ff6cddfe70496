import io
import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from support.image_files import (
    build_exif,
    build_png,
    build_png_chunk,
    encode_heic,
    encode_image,
    load_photo,
    measure_error,
    to_linear,
)
from support.reference_colors import rgb_to_xyz

from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.errors import ColorhistError, TooLargeError
from datasette_colorhist.imaging import icc
from datasette_colorhist.imaging.decode import decode

LINEAR_PROFILE = icc.build_nclx_profile(1, 8)
# From XYZ to linear RGB, as the two standards print them.
ADOBE = [[2.04159, -0.56501, -0.34473], [-0.96924, 1.87597, 0.04156], [0.01344, -0.11836, 1.01517]]
P3 = [[2.4935, -0.9314, -0.4027], [-0.8295, 1.7627, 0.0236], [0.0358, -0.0762, 0.9569]]


def to_adobe_rgb(rgb):
    light = (rgb_to_xyz(rgb) @ np.transpose(ADOBE)).clip(0, 1)
    return np.rint(255 * light ** (256 / 563)).astype(np.uint8)


@pytest.mark.parametrize(
    "format, options, tolerance",
    [
        ("PNG", {}, 0),
        ("BMP", {}, 0),
        ("TIFF", {"compression": "tiff_lzw"}, 0),
        ("TIFF", {"big_tiff": True}, 0),
        ("WEBP", {"lossless": True}, 0),
        ("JPEG2000", {}, 0),
        ("JPEG2000", {"no_jp2": True}, 0),
        ("GIF", {}, 4),
        ("AVIF", {"quality": 95}, 4),
        ("JPEG", {"quality": 95, "progressive": True}, 4),
    ],
)
def test_every_format_gives_the_same_image(format, options, tolerance):
    content = encode_image(load_photo(), format, **options)
    image = decode(content)
    assert (image.format, image.width, image.height) == (format, 96, 64)
    assert image.pixels.alpha is None
    assert measure_error(content, load_photo()) <= tolerance


def test_cmyk_and_multi_image_jpegs():
    assert (
        measure_error(
            encode_image(Image.fromarray(load_photo()).convert("CMYK"), "JPEG", quality=95),
            load_photo(),
        )
        < 3
    )
    second = [Image.new("RGB", (96, 64))]
    assert (
        measure_error(
            encode_image(load_photo(), "MPO", save_all=True, append_images=second), load_photo()
        )
        < 7
    )


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_is_its_first_frame(format):
    red, blue = (Image.new("RGB", (8, 8), name) for name in ("red", "blue"))
    content = encode_image(red, format, save_all=True, append_images=[blue], lossless=True)
    assert measure_error(content, (255, 0, 0)) == 0


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_lossless_rotations_give_identical_pixels(format, orientation):
    content = encode_image(
        load_photo(301, 203), format, exif=build_exif({274: orientation}), lossless=True, method=0
    )
    tagged = Image.open(
        io.BytesIO(encode_image(load_photo(301, 203), exif=build_exif({274: orientation})))
    )
    upright = ImageOps.exif_transpose(tagged)
    image = decode(content)
    assert (image.width, image.height) == upright.size
    assert np.array_equal(image.pixels.rgb, decode(encode_image(upright)).pixels.rgb)


def test_a_large_jpeg_is_rotated_cropped_and_dated():
    image_data = np.zeros((1600, 2400, 3), np.uint8)
    image_data[:, :1200] = 200, 30, 30
    tags = build_exif({274: 6, ExifTags.IFD.Exif: {36867: "2021:02:03 04:05:06"}})
    content = encode_image(image_data, "JPEG", exif=tags)
    image = decode(content)
    assert (image.width, image.height, image.taken) == (1600, 2400, "2021-02-03T04:05:06")
    assert image.pixels.rgb.shape == (128, 85, 3)
    assert measure_error(content, (200, 30, 30), crop=(0, 0, 1, 0.45)) < 2
    assert decode(content, crop=(0.5, 0.5, 0.1, 0.1)).pixels.rgb.shape == (128, 85, 3)
    assert decode(content, crop=(0.9999, 0, 1e-9, 1e-9)).pixels.rgb.shape == (1, 1, 3)


@pytest.mark.parametrize("crop", [(0, 0, 0, 1), (0.5, 0, 0.6, 1), (-1, 0, 1, 1), (np.nan, 0, 1, 1)])
def test_a_crop_must_lie_inside(crop):
    with pytest.raises(ColorhistError, match="crop"):
        decode(encode_image(load_photo()), crop=crop)


def test_corrupt_exif_loses_only_the_date():
    assert decode(encode_image(load_photo(), exif=b"Exif\0\0nonsense")).taken is None
    tags = build_exif({ExifTags.IFD.Exif: {36867: "0000:00:00 00:00:00"}})
    assert decode(encode_image(load_photo(), "JPEG", exif=tags)).taken is None


def test_profiles_embedded_assumed_and_corrupt():
    wide, profile = to_adobe_rgb(load_photo()), icc.build_adobe_rgb_profile()
    assert measure_error(encode_image(wide), load_photo()) > 5
    assert measure_error(encode_image(wide, icc_profile=profile), load_photo()) < 0.6
    assert measure_error(encode_image(wide), load_photo(), assume_profile=profile) < 0.6
    srgb = encode_image(load_photo(), icc_profile=icc.build_nclx_profile(1, 13))
    assert measure_error(srgb, load_photo(), assume_profile=profile) == 0
    assert measure_error(encode_image(load_photo(), icc_profile=profile[:200]), load_photo()) == 0


def test_adobe_rgb_named_only_in_exif():
    tags = build_exif({ExifTags.IFD.Exif: {0xA001: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}})
    assert measure_error(encode_image(to_adobe_rgb(load_photo()), exif=tags), load_photo()) < 0.6


def test_display_p3_named_only_by_its_codes():
    light = (rgb_to_xyz(load_photo()) @ np.transpose(P3)).clip(0, 1)
    wide = np.searchsorted(to_linear(np.arange(255) + 0.5), light).astype(np.uint8)
    content = encode_image(wide, "AVIF", quality=100, subsampling="4:4:4")
    assert measure_error(content, load_photo()) > 4
    assert measure_error(content.replace(b"colrnclx\0\x01", b"colrnclx\0\x0c"), load_photo()) < 1.5


def test_a_heic_is_rotated_once_and_converted():
    halves = np.uint8([[(200, 60, 40), (20, 40, 200)]]).repeat(16, 0).repeat(16, 1)
    display_p3 = {"color_primaries": 12, "transfer_characteristics": 13}
    image = decode(
        encode_heic(halves, quality=95, exif=build_exif({274: 6}).tobytes(), **display_p3)
    )
    assert (image.format, image.width, image.height) == ("HEIC", 16, 32)
    in_p3 = rgb_to_xyz(image.pixels.rgb[[2, 29], 8]) @ np.transpose(P3)
    assert np.allclose(in_p3, to_linear(np.array([(200, 60, 40), (20, 40, 200)])), atol=0.015)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_heic_is_rotated_as_libheif_turns_it(orientation):
    content = encode_heic(load_photo(100, 70), exif=build_exif({274: orientation}).tobytes())
    assert measure_error(content, np.asarray(pillow_heif.open_heif(content).to_pillow())) < 1


def encode_with_preview(image_data, side, **options):
    """libheif gives a preview no profile. As phones do, link it to the image's, property 2."""
    content = encode_heic(image_data, thumbnails=[side], **options)
    image_links = content.index(b"ipma") + 14
    bit_depths = image_links + content[image_links] + 6  # the preview's third link
    return content[:bit_depths] + b"\2" + content[bit_depths + 1 :]


def is_preview_used(content, **options):
    """The whole of a 600x400 image is past this limit, and its previews are not."""
    try:
        return bool(decode(content, max_megapixels=0.2, **options))
    except TooLargeError:
        return False


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_a_heics_preview_shows_the_same_image(orientation):
    image_data = to_adobe_rgb(cv2.resize(load_photo(24, 16), (600, 400)))
    options = {
        "exif": build_exif({274: orientation}).tobytes(),
        "icc_profile": icc.build_adobe_rgb_profile(),
    }
    content = encode_with_preview(image_data, 320, quality=80, **options)
    image, whole = decode(content), decode(encode_image(image_data, **options))
    assert (image.width, image.height) == (whole.width, whole.height)
    assert measure_error(content, whole.pixels.rgb) < 3
    assert is_preview_used(content)
    assert max(Image.open(io.BytesIO(image.encode_thumbnail(500))).size) == 500


def test_a_heics_preview_must_be_large_enough_and_within_the_limit():
    content = encode_with_preview(load_photo(600, 400), 320)
    assert is_preview_used(content)
    assert not is_preview_used(content, crop=(0, 0, 0.5, 0.5))
    assert not is_preview_used(encode_with_preview(load_photo(600, 400), 200))
    with pytest.raises(TooLargeError, match="600 x 400"):
        decode(content, max_megapixels=0.01)


def test_a_heics_preview_must_have_the_images_profile():
    profile = icc.build_adobe_rgb_profile()
    assert not is_preview_used(
        encode_heic(load_photo(600, 400), thumbnails=[320], icc_profile=profile)
    )


def test_a_heic_that_has_lost_tiles_is_refused(monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    content = encode_heic(load_photo(128, 128))
    assert measure_error(content + b"a maker's trailer, which is no box", load_photo(128, 128)) < 6
    with pytest.raises(ColorhistError, match="cut short"):
        decode(content[:-100])


def test_png_gamma_counts_only_with_primaries():
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", 100_000))
    grey = np.full((2, 2, 3), 55, np.uint8)
    assert measure_error(encode_image(grey, pnginfo=info), 55) == 0
    info.add(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000))
    assert measure_error(encode_image(grey, pnginfo=info), 128) <= 1


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled(suffix, channels):
    image_data = load_photo()[..., :channels]
    _, content = cv2.imencode(suffix, image_data[..., ::-1].astype(np.uint16) * 257)
    assert measure_error(content.tobytes(), image_data) == 0


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_linear_sixteen_bits_keep_their_shadows(suffix):
    dark = load_photo() // 6
    _, content = cv2.imencode(suffix, np.rint(to_linear(dark) * 65535).astype(np.uint16)[..., ::-1])
    assert measure_error(content.tobytes(), dark, assume_profile=LINEAR_PROFILE) < 0.5


def test_floating_point_grey():
    grey = load_photo()[..., 0]
    assert measure_error(encode_image(grey.astype(np.float32) / 255, "TIFF"), grey[..., None]) == 0


@pytest.mark.parametrize(
    "depth, kind, row, transparent_color",
    [
        (1, 0, b"\x80", b"\0\x01"),
        (2, 0, b"\x60", b"\0\x01"),
        (4, 0, b"\xf7", b"\0\x0f"),
        (8, 0, b"\x05\x06", b"\0\x05"),
        (16, 0, b"\x05\x01\x05\x02", b"\x05\x01"),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\3"),
        (16, 2, b"\1\2\3\4\5\6\1\2\3\4\5\7", b"\1\2\3\4\5\6"),
    ],
)
def test_a_transparent_colour_at_every_depth(depth, kind, row, transparent_color):
    content = build_png((2, 1), depth, kind, [row], build_png_chunk(b"tRNS", transparent_color))
    assert decode(content).pixels.alpha.tolist() == [[0, 255]]


def test_what_lies_under_transparency_does_not_count():
    logo = np.zeros((500, 500, 4), np.uint8)
    logo[103:397, 103:397] = 200, 30, 90, 9
    on_white = np.where(logo[..., 3:] > 0, logo, np.uint8([255, 255, 255, 0]))
    pixels = decode(encode_image(logo)).pixels
    assert (pixels.rgb[pixels.alpha > 0] == (200, 30, 90)).all()
    assert DescriptorConfig().describe(pixels) == DescriptorConfig().describe(
        decode(encode_image(on_white)).pixels
    )
    assert (
        Image.open(io.BytesIO(decode(encode_image(logo)).encode_thumbnail(64))).getpixel((0, 0))
        == (255,) * 3
    )


@pytest.mark.parametrize(
    "size, shape", [((1, 1), (1, 1)), ((20_000, 50), (32, 128)), ((3, 5000), (128, 3))]
)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_extreme_shapes(size, shape, format):
    image = decode(encode_image(Image.new("RGB", size, "teal"), format))
    assert image.pixels.rgb.shape[:2] == shape
    assert DescriptorConfig().describe(image.pixels)["palette"]
    assert max(Image.open(io.BytesIO(image.encode_thumbnail(256))).size) == min(256, max(size))


@pytest.mark.parametrize("side, size", [(64, (64, 48)), (600, (600, 450)), (2000, (1200, 900))])
def test_thumbnails_have_the_requested_size_and_no_metadata(side, size):
    content = encode_image(
        load_photo(1200, 900), "JPEG", exif=build_exif({271: "secret"}), comment="secret"
    )
    thumbnail = decode(content).encode_thumbnail(side)
    assert Image.open(io.BytesIO(thumbnail)).size == size
    assert b"secret" not in thumbnail


def test_the_pixel_limit_counts_what_the_decoder_holds():
    large = Image.new("RGB", (2048, 2048))
    assert decode(encode_image(large, "JPEG"), max_megapixels=1).width == 2048
    for content in encode_image(large, "JPEG", progressive=True), encode_image(large):
        with pytest.raises(TooLargeError, match="limit is 1 megapixels"):
            decode(content, max_megapixels=1)
    with pytest.raises(TooLargeError):
        decode(build_png((100_000, 100_000), 8, 2, []))


def test_the_pillow_pixel_limit_is_neither_changed_nor_applied(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(encode_image(Image.new("RGB", (99, 99)), "JPEG")).width == 99
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    "format, options",
    [
        *(
            (format, {})
            for format in ["AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "TIFF", "WEBP"]
        ),
        ("JPEG", {"progressive": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("GIF", {"disposal": 2}),
        ("GIF", {"disposal": 3, "save_all": True, "append_images": [Image.new("L", (9, 9), 99)]}),
    ],
)
def test_every_format_is_read_beyond_the_pillow_pixel_limit(monkeypatch, format, options):
    content = encode_image(Image.new("RGB", (1000, 800)), format, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 300_000)
    assert decode(content).width == 1000
    with pytest.raises(Image.DecompressionBombError):  # the host's limit still applies to the host
        Image.open(io.BytesIO(content))


@pytest.mark.parametrize(
    "content, reason",
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>Not found", "HTML"),
        (b'<?xml version="1.0"?>\n<svg/>', "SVG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "PostScript"),
        (encode_image(load_photo(), "PPM"), "not an image in a format"),
        (encode_image(load_photo(), "JPEG")[:-500], "JPEG is damaged or cut short"),
        (encode_image(load_photo())[:2000], "PNG is damaged or cut short"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC is damaged"),
        (encode_image(Image.new("RGBA", (300, 300))), "fully transparent"),
        (encode_image(load_photo(), "TIFF", tiffinfo={254: 1, 330: 8}), "camera RAW is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_give_a_reason(content, reason):
    with pytest.raises(ColorhistError, match=reason):
        decode(content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "GIF", "TIFF", "BMP", "WEBP", "AVIF", "JPEG2000"]
)
def test_corruption_gives_an_image_or_a_colorhist_error(format):
    random = np.random.default_rng(0)
    whole = np.frombuffer(encode_image(load_photo(24, 16), format), np.uint8)
    error_count = 0
    for _ in range(60):
        content = whole.copy()
        content[random.integers(200, size=3)] = random.integers(256, size=3)
        try:
            assert decode(content.tobytes(), max_megapixels=1).pixels.rgb.shape[2] == 3
        except ColorhistError:
            error_count += 1
    assert error_count


def test_threads_share_a_transform():
    content = encode_image(to_adobe_rgb(load_photo()), icc_profile=icc.build_adobe_rgb_profile())
    with ThreadPoolExecutor(4) as threads:
        assert (
            len({image.pixels.rgb.tobytes() for image in threads.map(decode, [content] * 40)}) == 1
        )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_crop_is_of_the_upright_image(orientation):
    content = encode_image(
        load_photo(600, 400), exif=build_exif({274: orientation}), compress_level=1
    )
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    width, height = upright.size
    cut = upright.crop((width // 10, height // 5, width * 9 // 10, height * 19 // 20))
    assert measure_error(content, decode(cut).pixels.rgb, crop=(0.1, 0.2, 0.8, 0.75)) == 0


def test_reducing_in_strips_is_pillows_box_filter():
    image_data = Image.fromarray(load_photo(1003, 701))
    box = Image.Resampling.BOX
    assert (
        measure_error(
            image_data, np.asarray(image_data.resize((256, 179), box).resize((128, 89), box))
        )
        == 0
    )


def draw_ring(outer, inner=(0, 0, 0, 0), radius=30):
    distance = np.hypot(*np.mgrid[-50:50, -50:50])[..., None]
    return np.uint8(np.where(distance < radius, inner, np.where(distance < 40, outer, 0)))


@pytest.mark.parametrize(
    "image_data, is_on_white",
    [
        (draw_ring((255, 255, 255, 255)), False),
        (draw_ring((255, 255, 255, 120)), False),
        (draw_ring((250, 245, 240, 255), (0, 0, 0, 255)), False),
        (draw_ring((0, 0, 0, 255)), True),
        (draw_ring((0, 0, 0, 255), (255, 255, 255, 255)), True),
        (draw_ring((255, 255, 255, 255), (200, 30, 30, 255), radius=39), True),
    ],
    ids=["white", "faint", "light and dark", "black", "white inside", "white fringe"],
)
def test_a_thumbnails_background_contrasts_with_the_image(image_data, is_on_white):
    thumbnail = np.asarray(Image.open(io.BytesIO(decode(image_data).encode_thumbnail(100))), int)
    assert (thumbnail[0, 0].min() > 250) == is_on_white
    assert np.abs(thumbnail[50, 85] - thumbnail[0, 0]).max() > 50
