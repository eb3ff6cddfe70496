import io
import struct
import subprocess
import sys
import zlib

import coloraide
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from psd_tools import PSDImage
from support.image_files import (
    build_exif,
    build_png,
    build_png_chunk,
    encode_heic,
    encode_image,
    encode_tiff,
    load_photo,
    measure_error,
    to_linear,
)
from support.reference_colors import rgb_to_hsv, rgb_to_lab, rgb_to_xyz

from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.imaging import icc
from datasette_colorhist.imaging.decode import decode

RED, BLUE, SKY = (192, 32, 42), (30, 60, 200), (120, 170, 235)
# From XYZ to linear RGB, as ITU-R BT.2020 gives it.
BT2020 = [[1.7167, -0.3557, -0.2534], [-0.6667, 1.6165, 0.0158], [0.0176, -0.0428, 0.9421]]
LINEAR = icc.build_nclx_profile(1, 8)


def create_solid_image(color, size=(32, 32)):
    return Image.new("RGBA" if len(color) == 4 else "RGB", size, color)


JPEGS = [
    {},
    {"progressive": True},
    {"restart_marker_rows": 1},
    {"progressive": True, "subsampling": 0},
]


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("mode, size", [("RGB", (96, 64)), ("RGB", (1100, 700)), ("L", (96, 64))])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options, mode, size):
    content = encode_image(
        Image.fromarray(load_photo(*size)).convert(mode), "JPEG", quality=90, **options
    )
    for lost in 1, 2:
        assert measure_error(content[:-lost], decode(content).pixels.rgb) == 0
    last_scan = content.rindex(b"\xff\xda")
    for end in len(content) // 2, len(content) * 19 // 20, last_scan, len(content) - 60:
        with pytest.raises(ColorhistError, match="cut short"):
            decode(content[:end])


@pytest.mark.parametrize(
    "name, start", [(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0"), (b"zTXt", b"a\0\0")]
)
def test_a_png_with_much_compressed_text(name, start):
    text = build_png_chunk(name, start + zlib.compress(b" " * 3_000_000))
    assert measure_error(build_png((1, 1), 8, 2, [bytes(RED)], text), RED) == 0


def test_a_pngs_large_profile_is_applied():
    assert (
        measure_error(
            encode_image(create_solid_image((55, 55, 55)), icc_profile=LINEAR + bytes(3_000_000)),
            128,
        )
        <= 1
    )


def encode_pq(color, brightness):
    """SMPTE ST 2084, with diffuse white at 203 cd/m²."""
    light = rgb_to_xyz(np.uint8(color)) @ np.transpose(BT2020) * brightness * 203 / 10_000
    power = light**0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def build_pq_png(color, brightness=1):
    row = np.rint(encode_pq(color, brightness) * 65535).astype(">u2").tobytes()
    return build_png((1, 1), 16, 2, [row], build_png_chunk(b"cICP", bytes([9, 16, 0, 1])))


def build_pq_heic(color, brightness):
    pixels = np.full((32, 32, 3), np.rint(encode_pq(color, brightness) * 255), np.uint8)
    return encode_heic(pixels, quality=100, color_primaries=9, transfer_characteristics=16)


def test_a_pngs_colour_codes():
    assert measure_error(build_pq_png(RED), RED) < 1


@pytest.mark.parametrize("make", [build_pq_png, build_pq_heic])
@pytest.mark.parametrize("color", [SKY, (240, 140, 40)])
def test_highlights_keep_their_hue(make, color):
    actual, expected = (
        rgb_to_hsv(decode(make(color, 4)).pixels.rgb[0, 0]),
        rgb_to_hsv(np.uint8(color)),
    )
    assert actual == pytest.approx([expected[0], expected[1], 1], abs=0.04)
    assert actual[0] == pytest.approx(expected[0], abs=0.01)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("blank", [(0, 0, 0, 0), (255, 255, 255, 255), (0, 0, 0, 255)])
def test_an_animation_with_a_blank_first_frame_is_its_middle(format, blank):
    later = [create_solid_image((*color, 255)) for color in (SKY, RED, BLUE)]
    content = encode_image(
        create_solid_image(blank), format, save_all=True, append_images=later, lossless=True
    )
    assert measure_error(content, RED) < 2


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_that_is_mostly_blank(format):
    white, black = create_solid_image((255, 255, 255)), create_solid_image((0, 0, 0))
    options = {"save_all": True, "lossless": True}
    assert (
        measure_error(
            encode_image(
                white, format, append_images=[create_solid_image(RED), black, white], **options
            ),
            RED,
        )
        == 0
    )
    assert measure_error(encode_image(white, format, append_images=[black], **options), 255) == 0


@pytest.mark.parametrize(
    "samples, options",
    [
        (load_photo(), {"bigtiff": True, "byteorder": ">"}),
        (load_photo().astype(np.uint16) * 257, {"bigtiff": True, "byteorder": ">"}),
        (np.float32(load_photo() / 255), {}),
        (np.float32(load_photo()), {"tile": (32, 32), "compression": "zlib"}),
        (np.float16(load_photo() / 255), {"compression": "lzw", "predictor": True}),
        (np.moveaxis(load_photo() / 255, -1, 0), {"planarconfig": "separate"}),
        (np.float32(to_linear(load_photo())), {"iccprofile": LINEAR}),
        (np.float32(np.rot90(load_photo()) / 255), {"extratags": [(274, "H", 1, 6)]}),
        (
            np.float32(np.dstack([load_photo() / 510, np.full((64, 96), 0.5)])),
            {"extrasamples": [1]},
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else str(value.dtype),
)
def test_tiffs_that_pillow_cannot_read(samples, options):
    content = encode_tiff(samples, photometric="rgb", **options)
    assert measure_error(content, load_photo()) < 0.6
    with pytest.raises(ColorhistError, match="cut short"):
        decode(content[:-3000])


def test_a_lab_tiff_of_sixteen_bits():
    lab = rgb_to_lab(load_photo()) * (655.35, 256, 256)
    assert (
        measure_error(
            encode_tiff(np.rint(lab).astype(np.int32).astype(np.uint16), photometric="cielab"),
            load_photo(),
        )
        < 4
    )


def test_floats_above_white_keep_their_hue():
    bright = np.full((4, 4, 3), (0.5, 1, 2), np.float32)
    assert measure_error(encode_tiff(bright, photometric="rgb"), (64, 128, 255)) < 1


@pytest.mark.parametrize("options", [{}, {"tile_size": (512, 512)}, {"num_resolutions": 2}])
@pytest.mark.parametrize("size", [(1200, 800), (1201, 805)])
def test_jpeg_2000_is_decoded_reduced(size, options):
    content = encode_image(load_photo(*size), "JPEG2000", quality_layers=[20], **options)
    image = decode(content, max_megapixels=0.3)
    assert (image.width, image.height) == size
    assert measure_error(content, decode(load_photo(*size)).pixels.rgb) < 5
    with pytest.raises(ColorhistError, match="cut short"):
        decode(content[: len(content) // 2])


@pytest.mark.parametrize("options", [{}, {"reversible": False, "level": 80}])
@pytest.mark.parametrize("bits, channels", [(16, 3), (12, 3), (16, 4), (16, 1)])
def test_a_deep_jpeg_2000_keeps_its_white_and_its_black(bits, channels, options):
    image_data = np.dstack([load_photo(), np.full((64, 96), 255)])[..., :channels]
    image_data[:20, :, :3], image_data[-20:, :, :3] = 255, 0
    samples = np.uint16(image_data / 255 * (2**bits - 1))
    content = imagecodecs.jpeg2k_encode(samples, bitspersample=bits, **options)
    assert measure_error(content, image_data[..., :3]) < 1
    assert decode(content).pixels.alpha is None


def test_a_jpeg_2000s_profile():
    def build_box(name, content):
        return struct.pack(">I4s", len(content) + 8, name) + content

    content = encode_image(create_solid_image((55, 55, 55)), "JPEG2000")
    start, end = content.index(b"jp2h") - 4, content.index(b"jp2c") - 4
    header = content[start + 8 : start + 30] + build_box(b"colr", b"\2\0\0" + LINEAR)
    assert measure_error(content[:start] + build_box(b"jp2h", header) + content[end:], 128) <= 1


def test_jpeg_xl():
    assert measure_error(imagecodecs.jpegxl_encode(load_photo(), lossless=True), load_photo()) == 0
    assert (
        measure_error(
            imagecodecs.jpegxl_encode(
                np.asarray(create_solid_image((55,) * 3)), lossless=True, iccprofile=LINEAR
            ),
            128,
        )
        <= 1
    )
    tags = build_exif({274: 6, 34665: {36867: "2021:02:03 04:05:06"}})
    jpeg = encode_image(load_photo(), "JPEG", exif=tags, quality=95, subsampling=0)
    image = decode(imagecodecs.jpegxl_encode_jpeg(jpeg))
    assert (image.format, image.width, image.taken) == ("JXL", 64, "2021-02-03T04:05:06")
    assert measure_error(jpeg, image.pixels.rgb) < 2


@pytest.mark.parametrize(
    "header, expected",
    [
        ("ff0a414040263702", (162, 52, 31)),
        ("ff0a414040d122", (202, 133, 110)),
    ],
    ids=["Display P3", "linear"],
)
def test_jpeg_xls_named_colour_spaces(header, expected):
    """cjxl made these from the levels (150, 60, 40), with `-d 0 -x color_space=...`."""
    frame = "0802010060004b188b15c2498361be40040067d92c000000000000000000"
    assert measure_error(bytes.fromhex(header + frame), expected) < 1


@pytest.mark.parametrize("bit_depth", [4, 8, 10, 12, 16])
@pytest.mark.parametrize("color", [(85,), (85, 255), (255, 85, 170), (255, 85, 170, 255)])
def test_jpeg_xl_samples_are_scaled_by_bit_depth(bit_depth, color):
    samples = np.rint(np.full((20, 30, len(color)), color) / 255 * (2**bit_depth - 1))
    samples = samples.astype(np.uint8 if bit_depth <= 8 else np.uint16)
    pixels = decode(imagecodecs.jpegxl_encode(samples, bitspersample=bit_depth)).pixels
    assert pixels.rgb.shape == (20, 30, 3)
    assert (pixels.rgb == color[: 3 if len(color) > 2 else 1]).all()
    assert pixels.alpha is None


def test_jpeg_xl_uses_only_the_alpha_extra_channel():
    samples = np.full((20, 30, 5), (*RED, 128, 0), np.uint8)
    for extra_sample, expected_alpha in [("unassalpha", 128), ("unspecified", None)]:
        content = imagecodecs.jpegxl_encode(samples, photometric="rgb", extrasample=extra_sample)
        pixels = decode(content).pixels
        assert (pixels.rgb == RED).all()
        assert np.all(pixels.alpha == expected_alpha)


def test_lossy_jpeg_xl_with_a_profile_preserves_shadows():
    samples = np.full((32, 32, 3), 6, np.uint8)
    content = imagecodecs.jpegxl_encode(
        samples, distance=0.1, iccprofile=icc.build_nclx_profile(12, 13)
    )
    assert measure_error(content, 6) <= 1


@pytest.mark.parametrize("is_compressed", [False, True])
def test_jpeg_xl_date_is_read_from_the_exif_box(is_compressed):
    jpeg = encode_image(
        load_photo(), "JPEG", exif=build_exif({34665: {36867: "2021:02:03 04:05:06"}})
    )
    payload = struct.pack(">I", 6) + Image.open(io.BytesIO(jpeg)).info["exif"]
    box = b"brobExif" + imagecodecs.brotli_encode(payload) if is_compressed else b"Exif" + payload
    content = imagecodecs.jpegxl_encode(load_photo(), usecontainer=True)
    assert decode(content).taken is None
    assert decode(content + struct.pack(">I", len(box) + 4) + box).taken == "2021-02-03T04:05:06"


def test_a_jpeg_xl_animation_is_its_first_frame():
    frames = np.stack([create_solid_image(RED), create_solid_image(BLUE)])
    assert measure_error(imagecodecs.jpegxl_encode(frames, lossless=True), RED) == 0


def test_without_the_extra_jpeg_xl_names_it():
    program = (
        "import sys; sys.modules['imagecodecs'] = None\n"
        "from datasette_colorhist.imaging.decode import decode; decode(b'\\xff\\x0a')"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "JPEG XL needs datasette-colorhist[formats]" in run.stderr


def test_a_tiff_that_has_lost_its_directory_is_refused_without_other_output():
    # libtiff writes the directory last.
    content = encode_image(load_photo(), "TIFF", compression="tiff_lzw")[:1000]
    program = (
        "import sys; from datasette_colorhist import ColorhistError, describe\n"
        "try: describe(sys.stdin.buffer.read())\n"
        "except ColorhistError as error: print(error)"
    )
    run = subprocess.run(
        [sys.executable, "-Wignore", "-c", program], input=content, capture_output=True
    )
    assert b"cut short (its directory is missing)" in run.stdout
    assert run.stderr == b""


def encode_psd(document):
    output = io.BytesIO()
    document.save(output)
    return output.getvalue()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_photoshop(mode):
    image_data = Image.fromarray(load_photo()).convert(mode)
    content = encode_psd(PSDImage.frompil(image_data))
    assert measure_error(content, np.asarray(image_data.convert("RGB"))) == 0
    with pytest.raises(ColorhistError, match="cut short"):
        decode(content[:-3000])


def test_photoshop_without_a_merged_image():
    document = PSDImage.new("RGB", (96, 64))
    document.create_pixel_layer(Image.fromarray(load_photo()))
    content = encode_psd(document)
    version_info = content.index(b"8BIM\x04\x21") + 16
    merged = len(PSDImage.open(io.BytesIO(content)).low_level.image_data.data)
    content = content[:version_info] + b"\0" + content[version_info + 1 : -merged] + bytes(merged)
    assert measure_error(content, load_photo()) < 1


def build_dng(preview, orientation=1, extra_tags=(), **options):
    """A sensor that saw red on the left and blue on the right, behind a preview."""
    light = np.zeros((400, 600, 3))
    light[:, :300], light[:, 300:] = to_linear(np.array(RED)), to_linear(np.array(BLUE))
    rows, columns = np.mgrid[:400, :600]
    mosaic = np.uint16(light[rows, columns, rows % 2 + columns % 2] * 65535)
    from_xyz = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057]
    tags = [
        (271, "s", 0, "Maker"),
        (274, "H", 1, orientation),
        (306, "s", 0, "2021:02:03 04:05:06"),
        (50706, "B", 4, (1, 4, 0, 0)),
        (
            50721,
            "2i",
            9,
            [part for value in from_xyz for part in (round(value * 1e4), 10_000)],
        ),
        (50728, "2I", 3, (1, 1) * 3),
        *extra_tags,
    ]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    output = io.BytesIO()
    with tifffile.TiffWriter(output) as writer:
        first = {"subfiletype": 1, "subifds": 1, "extratags": tags, "rowsperstrip": 1024}
        writer.write(preview, **first, **options)
        writer.write(mosaic, photometric="cfa", extratags=pattern)
    return output.getvalue()


@pytest.mark.parametrize("options", [{}, {"compression": "jpeg"}])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_camera_raw_is_its_preview_upright(orientation, options):
    image = decode(build_dng(load_photo(300, 200), orientation, **options))
    size = (600, 400) if orientation < 5 else (400, 600)
    assert (image.format, (image.width, image.height)) == ("RAW", size)
    assert image.taken == "2021-02-03T04:05:06"
    assert (
        measure_error(
            encode_image(load_photo(300, 200), exif=build_exif({274: orientation})),
            image.pixels.rgb,
        )
        < 3
    )


def test_a_preview_that_is_upright_already_is_not_rotated():
    assert (
        measure_error(build_dng(load_photo(200, 300), 6), decode(load_photo(200, 300)).pixels.rgb)
        == 0
    )


def test_camera_raw_without_a_usable_preview_is_developed():
    content = build_dng(load_photo(96, 64), orientation=6)
    top, bottom = rgb_to_hsv(decode(content).pixels.rgb[[10, -10], 40])
    expected = rgb_to_hsv(np.uint8([RED, BLUE]))
    assert np.allclose([top[:2], bottom[:2]], expected[:, :2], atol=0.03)
    with pytest.raises(ColorhistError, match="cut short"):
        decode(content[:-100_000])


def convert_from_srgb(color, space):
    converted = coloraide.Color("srgb", np.divide(color, 255)).convert(space)
    return np.rint(np.multiply(converted.coords(), 255)).astype(np.uint8)


@pytest.mark.parametrize("code, space", [(2, "srgb"), (3, "a98-rgb"), (4, "prophoto-rgb")])
def test_dng_preview_color_space_is_applied(code, space):
    preview = np.full((200, 300, 3), convert_from_srgb(RED, space))
    assert measure_error(build_dng(preview, extra_tags=[(50970, "I", 1, code)]), RED) < 1


def build_raw(preview, marker, byteorder):
    """Return a TIFF-based RAW that is not a DNG, with the bytes `marker` in its header."""
    output = io.BytesIO()
    tags = [(271, "s", 0, "NIKON"), (272, "s", 0, "Test"), (700, "B", len(marker), marker)]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    with tifffile.TiffWriter(output, byteorder=byteorder) as writer:
        writer.write(preview, subfiletype=1, subifds=1, extratags=tags, rowsperstrip=1024)
        writer.write(np.zeros((400, 600), np.uint16), photometric="cfa", extratags=pattern)
    return output.getvalue()


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    "prefix, tag, value, space",
    [
        (b"CMT2", 0xA001, 1, "srgb"),
        (b"CMT2", 0xA001, 0xFFFF, "a98-rgb"),
        (b"Nikon\0\2\x10\0\0", 0x1E, 1, "srgb"),
        (b"Nikon\0\2\x10\0\0", 0x1E, 2, "a98-rgb"),
    ],
)
def test_raw_color_space_is_read_from_an_embedded_ifd(byteorder, prefix, tag, value, space):
    signature = b"II*\0" if byteorder == "<" else b"MM\0*"
    ifd = struct.pack(f"{byteorder}IH HHIH2x HHIH2x", 8, 2, 2, 3, 1, 0, tag, 3, 1, value)
    preview = np.full((200, 300, 3), convert_from_srgb(RED, space))
    assert measure_error(build_raw(preview, prefix + signature + ifd, byteorder), RED) < 1


def build_paged_tiff(first, second, first_options, **options):
    output = io.BytesIO()
    with tifffile.TiffWriter(output, **options) as writer:
        writer.write(first, photometric="rgb", metadata=None, **first_options)
        writer.write(second, photometric="rgb", metadata=None, compression="zlib")
    return output.getvalue()


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize(
    "first_options",
    [
        {},
        {"subfiletype": 1},
        {"subfiletype": 1, "extratags": [(271, "s", 0, "Scanner")]},
        {"subfiletype": 1, "subifds": 1},
    ],
)
@pytest.mark.parametrize("samples", [load_photo(), np.float32(load_photo() / 255)])
def test_tiff_thumbnail_page_is_skipped(samples, first_options, bigtiff):
    content = build_paged_tiff(load_photo(24, 16), samples, first_options, bigtiff=bigtiff)
    assert measure_error(content, load_photo()) < 0.6
    # Without the flag, the thumbnail may be a page of its own.
    assert decode(content).is_sequence == (not first_options)


@pytest.mark.parametrize("size", [(24, 40), (90, 60)])
def test_tiff_first_page_is_kept_if_it_is_no_thumbnail(size):
    assert (
        measure_error(build_paged_tiff(load_photo(*size), load_photo(), {}), load_photo(*size)) == 0
    )


@pytest.mark.parametrize("bit_depth", [8, 16])
@pytest.mark.parametrize("kind, color", [(2, RED), (2, (0, 255, 255)), (0, (40,))])
def test_png_narrow_range_is_expanded(bit_depth, kind, color):
    levels = (16 + np.multiply(color, 219 / 255)) * 2 ** (bit_depth - 8)
    row = np.rint(levels).astype(f">u{bit_depth // 8}").tobytes()
    content = build_png((1, 1), bit_depth, kind, [row], build_png_chunk(b"cICP", b"\1\x0d\0\0"))
    assert measure_error(content, color) <= 1


def test_png_narrow_range_is_expanded_before_tone_mapping():
    row = np.rint((16 + 219 * encode_pq(RED, 1)) * 256).astype(">u2").tobytes()
    content = build_png((1, 1), 16, 2, [row], build_png_chunk(b"cICP", bytes([9, 16, 0, 0])))
    assert measure_error(content, RED) < 1
