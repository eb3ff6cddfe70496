"""Photos, edits of them, and the form in which the search for copies sees them."""

from PIL import Image, ImageDraw, ImageFont, ImageOps

from datasette_colorhist import Collection
from datasette_colorhist.duplicates.thumbnail import Thumbnail
from datasette_colorhist.imaging.decode import decode

from .commands import Db
from .images import DEMO_IMAGES, encode_pixels


class Library(Db):
    """A table `t` of blobs, whose keys count from 0 in the order in which they were added."""

    def __init__(self, path):
        super().__init__(path)
        self.create_table("(id integer primary key, image blob)")
        self.collection = Collection(path, "t")

    def add(self, *images, **options):
        for image in images:
            content = image if isinstance(image, bytes) else encode_jpeg(image)
            self.execute_sql("insert into t select coalesce(max(id) + 1, 0), ? from t", content)
        self.collection.ingest(blob_column="image", workers=1, **options)
        return self

    def groups(self, **options):
        return [group["keys"] for group in self.collection.duplicates(**options)]


def encode_jpeg(image, quality=95):
    return encode_pixels(image.convert("RGB"), "JPEG", quality=quality)


def load_photo(name):
    return Image.open(DEMO_IMAGES / f"{name}.jpg").convert("RGB")


def decode_as_jpeg(image, quality=95):
    return decode(encode_jpeg(image, quality))


def build_thumbnail(image, quality=95):
    return Thumbnail(decode_as_jpeg(image, quality).encode_thumbnail(256))


def crop_image(image, *box):
    """Crop to `box`: left, top, right and bottom, as fractions of the size."""
    return image.crop(
        [round(fraction * side) for fraction, side in zip(box, image.size * 2, strict=True)]
    )


def tint_sepia(image):
    return ImageOps.colorize(image.convert("L"), "#2b1a0a", "#fff0d2")


def add_signature(image):
    image = image.copy()
    corner = (image.width - 15, image.height - 15)
    ImageDraw.Draw(image).text(corner, "© A. Person", "white", ImageFont.load_default(30), "rd")
    return image
