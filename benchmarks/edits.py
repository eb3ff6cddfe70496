"""Image edits for planting copies. Each takes an RGB image and a NumPy random generator."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

SEPIA = (0.393, 0.769, 0.189, 0, 0.349, 0.686, 0.168, 0, 0.272, 0.534, 0.131, 0)
REC_709 = (0.2126, 0.7152, 0.0722, 0)
# Height over width of common phone displays.
PHONE_ASPECTS = (16 / 9, 2, 19.5 / 9, 20 / 9)
SCREENSHOT_WIDTH = 540


def encode_jpeg(image, quality=88):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def downscale(image, random):
    return ImageOps.scale(image, random.uniform(0.4, 0.8), Image.Resampling.LANCZOS)


def upscale(image, random):
    return ImageOps.scale(image, random.uniform(1.3, 2.5), Image.Resampling.BICUBIC)


def recompress(image, random):
    return Image.open(io.BytesIO(encode_jpeg(image, int(random.integers(20, 50)))))


def sharpen_or_blur(image, random):
    if random.random() < 0.5:
        return image.filter(ImageFilter.UnsharpMask(random.uniform(1, 2), 120))
    return image.filter(ImageFilter.GaussianBlur(max(image.size) * random.uniform(0.002, 0.005)))


def mirror(image, random):
    return ImageOps.mirror(image)


def rotate(image, random):
    return image.rotate(90 * int(random.integers(1, 4)), expand=True)


def brighten(image, random):
    if random.random() < 0.5:
        return ImageEnhance.Brightness(image).enhance(random.uniform(1.1, 1.4))
    gamma = random.uniform(0.65, 0.9)
    return image.point(lambda level: round(255 * (level / 255) ** gamma))


def grade_colors(image, random):
    """Change white balance, contrast and saturation, as a second conversion of a RAW does."""
    warmth = random.uniform(-0.08, 0.08)
    image = image.convert("RGB", (1 + warmth, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1 - warmth, 0))
    image = ImageEnhance.Contrast(image).enhance(random.uniform(0.8, 1.25))
    return ImageEnhance.Color(image).enhance(random.uniform(0.75, 1.35))


def convert_to_gray(image, random):
    return image.convert("L", REC_709 if random.random() < 0.5 else None).convert("RGB")


def convert_to_sepia(image, random):
    if random.random() < 0.5:
        return image.convert("RGB", SEPIA)
    return ImageOps.colorize(image.convert("L"), "#2b1a0a", "#fff0d2")


def add_bars(image, random):
    across, down = (round(side * random.uniform(0.06, 0.25)) for side in image.size)
    border = [(across, 0), (0, down), (across // 2, across // 2)][random.integers(3)]
    return ImageOps.expand(image, border, str(random.choice(["black", "white"])))


def take_screenshot(image, random):
    """Fit `image` to a black phone display of the other orientation, which leaves wide bars."""
    size = (SCREENSHOT_WIDTH, round(SCREENSHOT_WIDTH * random.choice(PHONE_ASPECTS)))
    size = size if image.width >= image.height else size[::-1]
    return ImageOps.pad(image, size, Image.Resampling.BICUBIC, "black")


def add_dark_edges(image, random):
    """Paint a nearly black line along each side, up to 3% of the short side wide, as in a scan."""
    widths = np.ceil(random.uniform(0.005, 0.03, 4) * min(image.size)).astype(int).tolist()
    left, top, right, bottom = widths
    framed = Image.new("RGB", image.size, (int(random.integers(0, 25)),) * 3)
    framed.paste(image.crop((left, top, image.width - right, image.height - bottom)), (left, top))
    return framed


def add_watermark(image, random):
    """Add translucent text across the middle, solid text in a corner, or a label with text."""
    image, (width, height) = image.copy(), image.size
    draw, text = ImageDraw.Draw(image, "RGBA"), f"© Studio {random.integers(1000)}"
    style = random.integers(3)
    if style == 0:
        layer = Image.new("L", image.size)
        font = ImageFont.load_default(width * random.uniform(0.09, 0.14))
        opacity = int(random.integers(80, 180))
        ImageDraw.Draw(layer).text((width / 2, height / 2), text, opacity, font, "mm")
        image.paste("white", mask=layer)
        return image
    font = ImageFont.load_default(width * random.uniform(0.05, 0.08))
    corner = (width * 0.96, height * 0.95)
    if style == 1:
        draw.rectangle(draw.textbbox(corner, text, font, "rd", stroke_width=3), (0, 0, 0, 200))
    draw.text(corner, text, "white", font, "rd")
    return image


def add_large_mark(image, random):
    """Add translucent text along a diagonal, a caption band, or outlined text near the top."""
    image, (width, height) = image.copy(), image.size
    draw, text = ImageDraw.Draw(image, "RGBA"), f"SAMPLE {random.integers(1000)}"
    style = random.integers(3)
    font = ImageFont.load_default(min(image.size) * random.uniform(0.09, 0.14))
    if style == 0:
        layer = Image.new("L", image.size)
        opacity = int(random.integers(90, 200))
        ImageDraw.Draw(layer).text(
            (width / 2, height / 2), text, opacity, font, "mm", stroke_width=1
        )
        image.paste("white", mask=layer.rotate(random.uniform(20, 40), Image.Resampling.BICUBIC))
    elif style == 1:
        draw.rectangle((0, height * 0.85, width, height), (0, 0, 0, int(random.integers(110, 256))))
        draw.text((width / 2, height * 0.925), text, "white", font, "mm")
    else:
        outline = {"stroke_width": max(width // 200, 1), "stroke_fill": "black"}
        draw.text((width / 2, height * 0.12), text, "white", font, "mm", **outline)
    return image


def make_crop(min_fraction, max_fraction, *, centred=False):
    """Return an edit that keeps between `min_fraction` and `max_fraction` of each side."""

    def crop(image, random):
        size = random.uniform(min_fraction, max_fraction, 2) * image.size
        corner = (0.5 if centred else random.uniform(0, 1, 2)) * (image.size - size)
        return image.crop(tuple(np.rint([*corner, *(corner + size)])))

    return crop


def compose_edits(*edits):
    def apply_edits(image, random):
        for edit in edits:
            image = edit(image, random)
        return image

    return apply_edits


EDITS = {
    "resized": downscale,
    "enlarged": upscale,
    "recompressed": recompress,
    "resized, recompressed": compose_edits(downscale, recompress),
    "sharpened or blurred": sharpen_or_blur,
    "mirrored": mirror,
    "rotated": rotate,
    "brightened": brighten,
    "graded": grade_colors,
    "gray": convert_to_gray,
    "sepia": convert_to_sepia,
    "bars": add_bars,
    "phone screenshot": take_screenshot,
    "watermark": add_watermark,
    "large watermark": add_large_mark,
    "crop to 70-95%": make_crop(0.7, 0.95),
    "crop to 50-70%": make_crop(0.5, 0.7),
    "crop to half, centred": make_crop(0.5, 0.5, centred=True),
    "crop to half, anywhere": make_crop(0.5, 0.5),
    "crop, gray, mirrored": compose_edits(make_crop(0.6, 0.9), convert_to_gray, mirror),
    "crop, watermark, resized": compose_edits(make_crop(0.6, 0.9), add_watermark, downscale),
    "rotated, brightened, bars": compose_edits(rotate, brighten, add_bars),
}
