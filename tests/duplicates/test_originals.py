"""What the originals decide: which images are grouped, which leads, and which are redundant."""

import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageEnhance, ImageFilter, ImageOps, PngImagePlugin
from support.copies import add_signature, crop_image, encode_jpeg, load_photo
from support.images import encode_pixels
from support.look_alikes import (
    add_noise,
    build_exif,
    draw_form,
    draw_text,
    encode_dng,
    open_image,
    simulate_exposure,
)

from datasette_colorhist import Collection
from datasette_colorhist.imaging.decode import decode_full_size
from datasette_colorhist.imaging.icc import build_adobe_rgb_profile

EXIF = build_exif()


def save(image, quality=97, **options):
    return encode_pixels(image, "JPEG", quality=quality, **options)


def get_only_group(library, *contents):
    [group] = library.add(*contents).collection.duplicates()
    assert len(group["keys"]) == len(contents)
    return group


@pytest.fixture(scope="module")
def original():
    return simulate_exposure(load_photo("coffee"), exif=EXIF)


VERSIONS = {
    "saved again": lambda image, **exif: save(image, **exif),
    "mirrored": lambda image, **exif: save(ImageOps.mirror(image), **exif),
    "brightened": lambda image, **exif: save(ImageEnhance.Brightness(image).enhance(1.2), **exif),
    "enlarged": lambda image, **exif: save(ImageOps.scale(image, 1.5), 92, **exif),
    "halved and enlarged": lambda image, **exif: save(ImageOps.scale(image.reduce(2), 4), **exif),
    "png": lambda image, **exif: encode_pixels(image, "PNG", **exif),
    "png of a poor copy": lambda image, **exif: encode_pixels(
        open_image(save(image, 25)), "PNG", **exif
    ),
    "watermarked": lambda image, **exif: save(add_signature(image), **exif),
    "cropped": lambda image, **exif: save(crop_image(image, 0.1, 0.1, 0.9, 0.9), **exif),
}


@pytest.mark.parametrize("keeps_exif", [False, True])
@pytest.mark.parametrize("kind", VERSIONS)
def test_the_original_leads_its_version_and_neither_is_redundant(
    library, original, kind, keeps_exif
):
    version = VERSIONS[kind](open_image(original), exif=EXIF if keeps_exif else b"")
    group = get_only_group(library, version, original)
    assert (group["keys"], group["differences"][0], group["redundant"]) == ([1, 0], [], [])


def test_an_original_without_compression_is_not_a_reduction_of_its_enlargement(library):
    image = open_image(simulate_exposure(load_photo("chelsea")))
    enlarged = encode_pixels(ImageOps.scale(image, 2, Image.Resampling.LANCZOS), "PNG")
    group = get_only_group(library, enlarged, encode_pixels(image, "PNG"))
    assert (group["keys"], group["redundant"]) == ([1, 0], [])


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_corrupt_copy_with_padding_does_not_lead(library, original, ending):
    corrupt = original[: len(original) * 49 // 50] + bytes(len(original)) + ending
    group = get_only_group(library, corrupt, original)
    assert (group["keys"], group["redundant"]) == ([1, 0], [])


def test_a_heic_leads_its_export(library):
    pillow_heif.from_pillow(load_photo("chelsea")).save(file := io.BytesIO(), quality=50, exif=EXIF)
    image = pillow_heif.open_heif(file).to_pillow()
    exports = save(image, exif=EXIF), save(ImageOps.scale(image, 0.6), 80)
    group = get_only_group(library, *exports, file.getvalue())
    assert (group["keys"][0], group["redundant"]) == (2, [])


@pytest.mark.parametrize(
    "make_preview", [ImageOps.grayscale, lambda image: crop_image(image, 0, 0.1, 1, 0.9)]
)
def test_a_raw_is_not_judged_by_its_preview(library, make_preview):
    scene = load_photo("coffee")
    group = get_only_group(library, encode_jpeg(scene), encode_dng(scene, make_preview(scene)))
    assert (group["keys"], group["redundant"]) == ([1, 0], [])
    [hit] = library.collection.search(like=0, method="copy")
    assert (hit.copy["original"], hit.copy["differences"]) == (True, [])


def test_plain_reductions_are_redundant(library, original):
    image = open_image(original)
    reductions = [
        original,
        save(image, 50),
        save(image, 70, exif=EXIF),
        save(image.reduce(2), 85),
        save(ImageOps.scale(image, 0.8, Image.Resampling.LANCZOS), 95),
        encode_pixels(ImageOps.scale(image, 0.6, Image.Resampling.BILINEAR), "PNG"),
        encode_pixels(ImageOps.scale(image, 0.7), "WEBP"),
    ]
    group = get_only_group(library, original, *reductions)
    assert (group["keys"][0], sorted(group["redundant"])) == (0, [1, 2, 3, 4, 5, 6, 7])


def test_a_reduction_is_compared_upright(library):
    exif = build_exif(Orientation=6)
    original = simulate_exposure(load_photo("coffee"), exif=exif)
    stored = open_image(original)
    upright = stored.transpose(Image.Transpose.ROTATE_270)
    copies = save(stored, 60, exif=exif), save(ImageOps.scale(upright, 0.6), 80)
    assert sorted(get_only_group(library, original, *copies)["redundant"]) == [1, 2]


def remove_spot(image):
    image = image.copy()
    image.paste(image.crop((20, 20, 28, 28)), (250, 170))
    return image


SLIGHT_EDITS = {
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.03),
    "white balance": lambda image: image.convert("RGB", (1.03, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.97, 0)),
    "sharpening": lambda image: image.filter(ImageFilter.UnsharpMask()),
    "retouching": remove_spot,
    "small print": lambda image: draw_text(image, (300, 200), "1", 12, "white"),
    "trim": lambda image: image.crop((2, 0, *image.size)),
}


@pytest.mark.parametrize("kind", SLIGHT_EDITS)
def test_a_slight_edit_is_not_redundant(library, original, kind):
    edited = SLIGHT_EDITS[kind](open_image(original))
    library.add(original, save(edited, 70), save(ImageOps.scale(edited, 0.7), 80))
    groups = library.collection.duplicates()
    assert [group["redundant"] for group in groups if 0 in group["keys"]] in ([], [[]])
    assert not any({0, 1} & set(group["redundant"]) for group in groups)


def build_png_text():
    info = PngImagePlugin.PngInfo()
    info.add_text("Title", "Breakfast")
    return info


def encode_cmyk(image):
    image.convert("CMYK").save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


EXTRAS = {
    "caption": lambda image: save(image, 80, exif=build_exif(ImageDescription="Breakfast")),
    "xmp": lambda image: save(image, 80, xmp=b"<x:xmpmeta><rating>5</rating></x:xmpmeta>"),
    "comment": lambda image: save(image, 80, comment="Breakfast"),
    "video": lambda image: save(image, 80) + b"\0\0\0\x18ftypmp42",
    "png text": lambda image: encode_pixels(image, "PNG", pnginfo=build_png_text()),
    "webp xmp": lambda image: encode_pixels(image, "WEBP", xmp=b"<x:xmpmeta/>"),
    "cmyk": encode_cmyk,
}


@pytest.mark.parametrize("kind", EXTRAS)
def test_a_smaller_file_with_unique_content_is_not_redundant(library, original, kind):
    smaller = EXTRAS[kind](ImageOps.scale(open_image(original), 0.6))
    assert get_only_group(library, original, smaller)["redundant"] == []


def test_a_colour_profile_alone_does_not_protect_a_reduction(library, original):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    smaller = save(ImageOps.scale(open_image(original), 0.6), 80, icc_profile=profile)
    assert get_only_group(library, original, smaller)["redundant"] == [1]


def test_a_cut_out_is_not_a_reduction(library, original):
    smaller = ImageOps.scale(open_image(original), 0.6).convert("RGBA")
    smaller.putpixel((0, 0), (0, 0, 0, 0))
    assert get_only_group(library, original, encode_pixels(smaller, "PNG"))["redundant"] == []


def test_one_of_two_identical_versions_is_kept(library, original):
    crop = VERSIONS["cropped"](open_image(original))
    assert get_only_group(library, original, crop, crop)["redundant"] == [2]


@pytest.mark.parametrize("colors", [{}, {"paper": "#202124", "ink": "#dddddd"}])
def test_forms_with_other_figures_are_different_images(library, colors):
    forms = [draw_form(f"${amount}.00", **colors) for amount in (133, 138, 183)]
    library.add(*(encode_pixels(form, "PNG") for form in forms), save(forms[1], 75))
    assert [(g["keys"], g["redundant"]) for g in library.collection.duplicates()] == [([1, 3], [3])]
    assert library.collection.search(like=0, method="copy") == []


def test_a_signed_form_is_not_a_copy_of_the_blank_one(library):
    assert library.add(draw_form(), draw_form(is_signed=True)).groups() == []


def test_two_captions_make_different_images(library):
    scene, captions = load_photo("morisot-reading"), ("Is it Friday?", "The train is late again")
    position = 90, scene.height - 40
    assert (
        library.add(*(draw_text(scene, position, t, 18, "white") for t in captions)).groups() == []
    )


@pytest.mark.parametrize(
    "exif", [build_exif("2020:05:01 10:00:04"), build_exif(SubsecTimeOriginal="60")]
)
def test_different_capture_times_mean_different_photographs(library, exif):
    first_exif = build_exif(SubsecTimeOriginal="50")
    frames = save(load_photo("coffee"), exif=first_exif), save(load_photo("coffee"), 70, exif=exif)
    assert library.add(*frames).groups() == []


def test_frames_without_capture_times_are_told_apart_by_their_noise(library):
    assert (
        library.add(*(simulate_exposure(load_photo("coffee"), seed) for seed in range(4))).groups()
        == []
    )


def test_a_copy_compressed_twice_is_not_taken_for_another_frame(library):
    original = simulate_exposure(ImageOps.scale(load_photo("chelsea"), 0.5), quality=80)
    poor = open_image(save(open_image(original), 40))
    copies = (save(poor, quality) for quality in range(70, 100))
    copy = min(copies, key=lambda content: abs(len(content) - len(original)))
    assert get_only_group(library, original, copy)["redundant"] == []


def test_a_small_animal_makes_a_different_frame(library):
    empty = ImageOps.scale(load_photo("seeding"), 2)
    visited = empty.copy()
    ImageDraw.Draw(visited).ellipse(
        (100, 500, 122, 516), tuple(255 - np.array(empty.getpixel((110, 508))))
    )
    assert library.add(empty, visited).groups() == []


DISGUISES = {
    "grain": lambda image: encode_pixels(add_noise(image, deviation=1.2), "PNG"),
    "enlarged with grain": lambda image: encode_pixels(add_noise(ImageOps.scale(image, 2)), "PNG"),
    "enlarged webp": lambda image: encode_pixels(ImageOps.scale(image, 1.5), "WEBP"),
    "dated": lambda image: save(image, 95, exif=build_exif(Make=None)),
}


@pytest.mark.parametrize("kind", DISGUISES)
def test_an_original_is_not_redundant_beside_an_edit_that_seems_richer(library, kind):
    original = simulate_exposure(load_photo("chelsea"), quality=80)
    assert (
        get_only_group(library, DISGUISES[kind](open_image(original)), original)["redundant"] == []
    )


def test_a_wider_colour_space_is_unique_content(library):
    wide = save(
        open_image(simulate_exposure(load_photo("coffee"))),
        90,
        icc_profile=build_adobe_rgb_profile(),
    )
    converted = decode_full_size(wide).image
    smaller = save(ImageOps.scale(open_image(wide), 0.6), 80, icc_profile=build_adobe_rgb_profile())
    assert get_only_group(library, encode_pixels(converted, "PNG"), smaller)["redundant"] == []


def test_an_export_that_fits_two_frames_is_not_redundant(library):
    scene = load_photo("coffee")
    frames = [
        simulate_exposure(scene, n, exif=build_exif(f"2020:05:01 10:00:0{n}")) for n in range(3)
    ]
    library.add(*frames[:2], save(ImageOps.scale(open_image(frames[2]), 0.5), 70))
    assert [group["redundant"] for group in library.collection.duplicates()] == [[]]
    assert all({0, 1} - set(keys) for keys in library.groups(keep=2))


def test_a_view_may_show_one_blob_twice(library, original):
    library.add(original)
    library.execute_sql("create view v as select value as id, image from t, json_each('[1, 2]')")
    view = Collection(library.path, "v")
    view.ingest(blob_column="image", key=["id"], workers=1)
    assert [(g["keys"], g["redundant"]) for g in view.duplicates()] == [([1, 2], [])]
