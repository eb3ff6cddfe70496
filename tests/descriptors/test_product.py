"""Pixel weights on a plain backdrop: clothes outweigh their wearer, and paper outweighs ink."""

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw, ImageFilter

from datasette_colorhist.descriptors.subject.weights import weight_pixels
from datasette_colorhist.imaging.pixels import Pixels

SKINS = ["#f6d9c4", "#e0ac86", "#b97d52", "#85532f", "#4a2c1d"]
HAIR, JEANS = "#2a1c12", "#35507a"


def to_noisy_pixels(image):
    small = np.asarray(image.resize((96, 128), Image.Resampling.BOX))
    noise = np.random.default_rng(0).normal(0, 0.8, small.shape)
    return Pixels((small + noise).clip(0, 255).round().astype(np.uint8))


def measure_fraction(pixels, color):
    """Return the fraction of the subject's weight that is within 12 levels of `color`."""
    weights = weight_pixels(pixels).weights
    near = np.abs(pixels.rgb - np.array(ImageColor.getrgb(color))).max(axis=2) < 12
    return weights[near.ravel()].sum() / weights.sum()


def make_canvas(backdrop="white"):
    image = Image.new("RGB", (300, 400), backdrop)
    return image, ImageDraw.Draw(image)


def draw_model(skin, shirt, backdrop="white"):
    image, draw = make_canvas(backdrop)
    draw.rectangle((58, 130, 242, 350), skin)
    draw.rectangle((88, 190, 212, 400), backdrop)
    draw.rectangle((135, 80, 165, 120), skin)
    draw.rounded_rectangle((55, 110, 245, 190), 25, shirt)
    draw.rectangle((92, 150, 208, 320), shirt)
    draw.rectangle((92, 320, 208, 400), JEANS)
    draw.ellipse((113, 10, 187, 80), HAIR)
    draw.ellipse((120, 32, 180, 102), skin)
    return to_noisy_pixels(image)


@pytest.mark.parametrize("skin", SKINS)
@pytest.mark.parametrize("backdrop", ["white", "#d8d6d0"])
@pytest.mark.parametrize("shirt", ["#fbfbfb", "#b01828", "#141414", "#2f8050"])
def test_shirt_is_the_subject_for_every_skin_tone(shirt, backdrop, skin):
    pixels = draw_model(skin, shirt, backdrop)
    assert measure_fraction(pixels, shirt) > 0.8
    assert measure_fraction(pixels, skin) + measure_fraction(pixels, HAIR) < 0.03


@pytest.mark.parametrize("skin", SKINS)
@pytest.mark.parametrize("shirt", ["#d2b48c", "#6b4226", "#e87820"])
def test_clothes_may_be_the_colour_of_skin(shirt, skin):
    assert measure_fraction(draw_model(skin, shirt), shirt) > 0.7


@pytest.mark.parametrize("skin", SKINS)
@pytest.mark.parametrize("count", [2, 3])
def test_shirts_are_the_subject_of_several_models(skin, count):
    row = Image.fromarray(np.hstack([draw_model(skin, "#fbfbfb").rgb] * count))
    pixels = Pixels(np.asarray(row.resize((128, 110), Image.Resampling.BOX)))
    assert measure_fraction(pixels, "#fbfbfb") > 0.7


@pytest.mark.parametrize("leather", ["#c69566", "#6b4226"])
def test_a_bag_and_a_boot_are_not_skin(leather):
    bag, draw = make_canvas()
    draw.ellipse((100, 40, 200, 260), outline=leather, width=9)
    draw.rounded_rectangle((50, 160, 250, 340), 40, leather)
    draw.rectangle((135, 200, 165, 230), "silver")
    boot, draw = make_canvas()
    draw.rounded_rectangle((150, 40, 240, 340), 15, leather)
    draw.ellipse((40, 260, 240, 350), leather)
    assert measure_fraction(to_noisy_pixels(bag), leather) > 0.85
    assert measure_fraction(to_noisy_pixels(boot), leather) > 0.85


def test_the_knot_of_a_tie_is_not_a_head():
    image, draw = make_canvas()
    draw.line([(150, 50), (230, 110)], "#6b4226", 14)
    draw.polygon([(130, 20), (170, 20), (165, 80), (170, 360), (130, 360), (135, 80)], "#6b4226")
    assert measure_fraction(to_noisy_pixels(image), "#6b4226") > 0.8


def test_a_portrait_keeps_its_face():
    image, draw = make_canvas("#d0d4d8")
    draw.ellipse((10, 300, 290, 520), "navy")
    draw.ellipse((65, 30, 235, 220), HAIR)
    draw.ellipse((75, 70, 225, 310), SKINS[2])
    assert measure_fraction(to_noisy_pixels(image), SKINS[2]) > 0.5


def test_cropped_jeans_are_the_subject():
    image, draw = make_canvas("#e4e1da")
    draw.polygon(
        [(90, 0), (210, 0), (215, 400), (160, 400), (150, 170), (140, 400), (85, 400)], JEANS
    )
    draw.rectangle((88, 0, 212, 60), "red")
    assert measure_fraction(to_noisy_pixels(image), JEANS) > 0.85


def draw_legs(skin, cloth, top, bottom, shirt):
    image, draw = make_canvas()
    outline = [(100, 0), (200, 0), (225, 170), (205, 400), (165, 400), (150, 210)]
    outline += [(135, 400), (95, 400), (75, 170)]
    draw.polygon(outline, skin)
    for color, start, end in ((shirt or skin, 0, top), (cloth, top, bottom)):
        dressed, draw = make_canvas()
        draw.polygon(outline, color)
        image.paste(dressed.crop((0, start, 300, end)), (0, start))
    return to_noisy_pixels(image)


@pytest.mark.parametrize("skin", SKINS)
@pytest.mark.parametrize("cloth", ["#fbfbfb", "#141414", JEANS])
@pytest.mark.parametrize(("top", "bottom", "shirt"), [(60, 200, "green"), (150, 220, None)])
def test_shorts_and_briefs_are_the_subject_without_a_head(skin, cloth, top, bottom, shirt):
    pixels = draw_legs(skin, cloth, top, bottom, shirt)
    assert measure_fraction(pixels, cloth) > 0.6
    assert measure_fraction(pixels, skin) < 0.2


@pytest.mark.parametrize("cloth", ["#c69566", "#6b4226"])
def test_trousers_may_be_the_colour_of_skin(cloth):
    assert measure_fraction(draw_legs(SKINS[1], cloth, 70, 400, "navy"), cloth) > 0.85


def test_highlights_on_black_have_low_weight():
    image, draw = make_canvas()
    draw.ellipse((30, 120, 270, 280), "#141414")
    gloss = Image.new("L", image.size)
    ImageDraw.Draw(gloss).ellipse((70, 150, 230, 235), 255)
    image.paste("#787878", mask=gloss.filter(ImageFilter.GaussianBlur(4)))
    assert measure_fraction(to_noisy_pixels(image), "#141414") > 0.65


@pytest.mark.parametrize("width", [1, 3, 5])
@pytest.mark.parametrize("ink", ["black", "#202a70", "#503018"])
def test_a_line_drawing_is_mostly_its_paper(ink, width):
    image, draw = make_canvas("#f1ead6")
    draw.line([(40, 60), (250, 90), (80, 220), (240, 340), (60, 330)], ink, width)
    assert measure_fraction(to_noisy_pixels(image), "#f1ead6") > 0.7


def test_a_gold_chain_is_no_drawing():
    image, draw = make_canvas()
    draw.ellipse((50, 50, 250, 350), outline="#d4af37", width=6)
    assert measure_fraction(to_noisy_pixels(image), "white") < 0.2
