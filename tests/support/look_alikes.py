"""Camera files, and different images that look the same in a thumbnail."""

import io

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageDraw, ImageFont

from .images import encode_pixels


def build_exif(time="2020:05:01 10:00:00", **tags):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    for name, value in ({"Make": "Example"} | tags).items():
        if value is None:
            continue
        ifd = exif.get_ifd(ExifTags.IFD.Exif) if name.startswith("Subsec") else exif
        ifd[ExifTags.Base[name]] = value
    return exif.tobytes()


def add_noise(image, seed=0, deviation=2.5):
    noise = np.random.default_rng(seed).normal(0, deviation, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).round().clip(0, 255).astype(np.uint8))


def simulate_exposure(scene, seed=0, quality=90, **options):
    """Return a JPEG of `scene` with sensor noise, and off the grid of any earlier compression."""
    image = add_noise(scene.crop((3, 3, *scene.size)), seed)
    return encode_pixels(image, "JPEG", quality=quality, **options)


def open_image(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def draw_text(image, position, text, size, color="black"):
    image = image.copy()
    ImageDraw.Draw(image).text(position, text, color, ImageFont.load_default(size))
    return image


def draw_form(value="", *, is_signed=False, paper="white", ink="black"):
    page = Image.new("RGB", (827, 1170), paper)
    ImageDraw.Draw(page).rectangle((50, 40, 777, 140), "#1e3c78")
    page = draw_text(page, (70, 60), "EXAMPLE WATER", 48, "white")
    for row, label in enumerate(["Number", "Date", "Amount due"] * 4):
        ImageDraw.Draw(page).rectangle((50, 200 + row * 60, 777, 260 + row * 60), None, ink, 2)
        page = draw_text(page, (70, 218 + row * 60), label, 22, ink)
    if is_signed:
        strokes = [(500 + 6 * step, 1080 + 14 * np.sin(step)) for step in range(40)]
        ImageDraw.Draw(page).line(strokes, "#10208a", 2)
    return draw_text(page, (420, 342), value, 14, ink)


def encode_dng(sensor, preview):
    """Return a DNG whose embedded preview is `preview`."""
    rows, columns = np.indices((sensor.height, sensor.width))
    mosaic = np.asarray(sensor, np.uint16)[rows, columns, rows % 2 + columns % 2] * 257
    camera = [(271, "s", 0, "Example"), (272, "s", 0, "One"), (50706, "B", 4, (1, 4, 0, 0))]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    common = {"metadata": None, "rowsperstrip": sensor.height}
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        thumbnail = np.asarray(preview.convert("RGB"))
        tiff.write(thumbnail, subfiletype=1, subifds=1, extratags=camera, **common)
        tiff.write(mosaic, photometric="cfa", extratags=pattern, **common)
    return file.getvalue()
