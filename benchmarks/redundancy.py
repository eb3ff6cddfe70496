"""Is what `duplicates` calls redundant safe to delete, and does the original lead its group?

    python -m benchmarks.redundancy DIRECTORY --part 1::10

Each photo is saved as a camera would save it, and gets three versions and two plain copies. Half of
the versions keep its EXIF. Invoices, screenshots, signed forms, captions and bursts are mixed in.
Files get random names and dates, so neither order nor age helps. `--frames` times near-identical
frames against unrelated photos instead.
"""

import io
import os
import resource
import time
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from datasette_colorhist import Collection

RESAMPLING_FILTERS = [Image.Resampling[name] for name in ("LANCZOS", "BICUBIC", "BILINEAR", "BOX")]
FRAME_SIZE = (384, 256)


class File(NamedTuple):
    content: bytes
    # Files of one image have the same number.
    image_number: int
    # `original`, `version`, or `copy` if it is safe to delete.
    role: str
    kind: str


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def build_exif(second):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Example"
    captured = time.strftime("%Y:%m:%d %H:%M:%S", time.gmtime(1_600_000_000 + second))
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = captured
    return exif.tobytes()


def draw_text(image, position, text, size, color="black"):
    image = image.copy()
    ImageDraw.Draw(image).text(position, text, color, ImageFont.load_default(size))
    return image


def add_noise(image, random, deviation=2.0):
    noise = random.normal(0, deviation, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).round().clip(0, 255).astype(np.uint8))


def shrink(image, random):
    return ImageOps.scale(image, random.uniform(0.4, 0.9), random.choice(RESAMPLING_FILTERS))


def damage(content):
    length = len(content) * 19 // 20
    return content[:length] + bytes(2 * len(content) - length)


# Each takes the original's pixels, a function that saves a JPEG, its bytes, and a generator.
VERSIONS = {
    "saved again at quality 97": lambda image, save, *_: save(image, 97),
    "mirrored": lambda image, save, *_: save(ImageOps.mirror(image), 95),
    "brightened": lambda image, save, *_: save(ImageEnhance.Brightness(image).enhance(1.2), 95),
    "brightened by 4%": lambda image, save, *_: save(ImageEnhance.Brightness(image).enhance(1.04)),
    "sharpened": lambda image, save, *_: save(image.filter(ImageFilter.UnsharpMask(1, 100)), 92),
    "enlarged": lambda image, save, *_: save(ImageOps.scale(image, 1.5), 92),
    "halved and enlarged": lambda image, save, *_: save(ImageOps.scale(image.reduce(2), 4), 92),
    "PNG": lambda image, *_: encode(image, "PNG", compress_level=1),
    "PNG of quality 25": lambda image, save, *_: encode(decode(save(image, 25)), "PNG"),
    "cropped": lambda image, save, *_: save(ImageOps.crop(image, image.height // 12), 95),
    "gray": lambda image, save, *_: save(image.convert("L"), 95),
    "damaged and padded": lambda image, save, content, _: damage(content),
}
COPIES = {
    "identical": lambda image, save, content, _: content,
    "smaller": lambda image, save, _, random: save(shrink(image, random), random.integers(70, 93)),
    "more compressed": lambda image, save, _, random: save(image, random.integers(35, 76)),
    "smaller WebP": lambda image, _, __, random: encode(shrink(image, random), "WEBP"),
    "smaller PNG": lambda image, _, __, random: encode(shrink(image, random), "PNG"),
}


def derive_files(content, number, exif, random):
    """Yield an original, three of its versions and two of its plain copies."""
    yield File(content, number, "original", "with camera metadata" if exif else "without")
    image = decode(content)
    for role, edits, count in (("version", VERSIONS, 3), ("copy", COPIES, 2)):
        for kind in random.choice(list(edits), count, replace=False):
            kept_exif = exif if random.random() < 0.5 else b""

            def save(edited, quality=85, kept_exif=kept_exif):
                return encode(edited, quality=int(quality), exif=kept_exif)

            yield File(edits[kind](image, save, content, random), number, role, str(kind))


def draw_invoice(amount):
    page = Image.new("RGB", (1240, 1754), "white")
    ImageDraw.Draw(page).rectangle((80, 60, 1160, 200), "#1e3c78")
    page = draw_text(page, (110, 90), "INVOICE", 64, "white")
    for row, label in enumerate(["Number", "Date", "Amount due"] * 4):
        ImageDraw.Draw(page).rectangle((80, 320 + row * 80, 1160, 400 + row * 80), None, "black", 3)
        page = draw_text(page, (100, 345 + row * 80), label, 28)
    return draw_text(page, (620, 508), f"${amount}.00", 20)


def draw_screenshot(random):
    screen = Image.new("RGB", (1440, 900), "#202124")
    ImageDraw.Draw(screen).rectangle((0, 0, 260, 900), "#303440")
    for row, label in enumerate(["Account", "Security", "Devices", "Billing", "Help"]):
        screen = draw_text(screen, (30, 60 + 50 * row), label, 22, "white")
    screen = draw_text(screen, (320, 60), "Your recovery codes", 40, "white")
    codes = "\n".join(f"{code:08d}" for code in random.integers(10**8, size=6))
    return draw_text(screen, (320, 160), codes, 16, "#cccccc")


def draw_contract(is_signed, random):
    page = draw_text(Image.new("RGB", (1240, 1754), "white"), (100, 80), "AGREEMENT", 56)
    words = np.random.default_rng(0).choice(list("etaoinshrdlu   "), (30, 90))
    page = draw_text(page, (100, 220), "\n".join(map("".join, words)), 24)
    if is_signed:
        strokes = np.c_[np.linspace(720, 1050, 40), 1560 + random.normal(0, 18, 40)]
        ImageDraw.Draw(page).line(list(map(tuple, strokes)), "#10208a", 3)
    return page


def generate_look_alikes(photos, random):
    """Yield the kind and content of images that are all different, though they look the same."""
    for amount in range(130, 142):
        yield "invoice", encode(draw_invoice(amount), "PNG")
        yield "screenshot", encode(draw_screenshot(random), "PNG")
    for is_signed in (False, True, True):
        yield "contract", encode(draw_contract(is_signed, random), quality=85)
    for index, photo in enumerate(photos):
        position, size = (photo.width // 6, photo.height * 7 // 8), photo.width // 24
        if index % 3 == 0:
            for caption in ("Is it Friday?", "The train is late again"):
                captioned = draw_text(photo, position, caption, size, "#ffe000")
                yield "caption", encode(captioned, quality=90)
            continue
        for frame in range(4):
            scene = photo.copy()
            if frame:
                animal = photos[index - 1].resize((photo.width // 16, photo.width // 24))
                scene.paste(animal, (frame * photo.width // 5, photo.height // 2))
            exif = build_exif(10**6 + 4 * index + frame) if index % 3 == 1 else b""
            kind = "burst with capture times" if exif else "burst without"
            yield kind, encode(add_noise(scene, random), quality=90, exif=exif)


def generate_files(paths, random):
    photos = [decode(path.read_bytes()) for path in paths]
    count = len(photos) * 5 // 6
    for number, photo in enumerate(photos[:count]):
        # The shift takes the photo off the grid of its earlier compression, as a camera's would be.
        fresh = add_noise(photo.crop((3, 3, *photo.size)), random)
        exif = build_exif(number) if number % 4 else b""
        content = encode(fresh, quality=int(random.integers(85, 96)), exif=exif)
        yield from derive_files(content, number, exif, random)
    for number, (kind, content) in enumerate(generate_look_alikes(photos[count:], random), count):
        yield File(content, number, "original", kind)
        if number % 3 == 0:
            reduced = encode(shrink(decode(content), random), quality=85)
            yield File(reduced, number, "copy", "smaller look-alike")


def index_files(contents, directory, random):
    """Write and ingest files. Return the collection, and each key's index in `contents`."""
    (directory / "images").mkdir(parents=True)
    order = random.permutation(len(contents)).tolist()
    for name, index in enumerate(order):
        path = directory / "images" / f"{name:06}.img"
        path.write_bytes(contents[index])
        os.utime(path, (0, int(random.integers(10**9))))
    collection = Collection(directory / "images.db")
    collection.ingest(directory / "images", silent=True)
    return collection, {hit.key: order[int(hit.source[:6])] for hit in collection.search(k=10**6)}


def measure_safety(paths, directory, random):
    files = list(generate_files(paths, random))
    collection, indexes = index_files([file.content for file in files], directory, random)
    originals = {file.image_number: file for file in files if file.role == "original"}
    leaders, redundant, mixed = {}, set(), Counter()
    for group in collection.duplicates(silent=True):
        leader = files[indexes[group["keys"][0]]]
        leaders |= {indexes[key]: leader for key in group["keys"]}
        redundant |= {indexes[key] for key in group["redundant"]}
        numbers = {files[indexes[key]].image_number for key in group["keys"]}
        mixed.update(originals[number].kind for number in numbers - {leader.image_number})
    results, unsafe = defaultdict(list), Counter()
    for index, file in enumerate(files):
        leader, original = leaders.get(index), originals[file.image_number]
        # Either of two identical files may be the one that is kept.
        is_original = file.content == original.content
        is_led_by_original = leader is not None and leader.content == original.content
        if index in redundant and not (is_led_by_original and (is_original or file.role == "copy")):
            has_twin = any(
                other.content == file.content and n != index and n not in redundant
                for n, other in enumerate(files)
            )
            is_same_image = leader.image_number == file.image_number
            if not has_twin and not (is_same_image and file.role == "copy"):
                unsafe[f"{file.role} ({file.kind}), beside {leader.kind}"] += 1
        if file.role == "copy":
            is_marked = index in redundant or (is_original and files.index(original) in redundant)
            for name in ("all", file.kind):
                results[f"Plain copies marked redundant: {name}"].append(is_marked)
        elif file.role == "original" and leader and file.kind.startswith("with"):
            results[f"Groups led by the original, {file.kind}"].append(is_led_by_original)
            if not is_led_by_original:
                results[f"  {file.kind}, led by: {leader.kind}"].append(False)
    click.echo(f"{len(files):,} files. Originals, versions or other images marked redundant:")
    click.echo(f"  {dict(unsafe) or 'none'}")
    click.echo(f"Different images that share a group: {dict(mixed) or 'none'}")
    for name, values in sorted(results.items()):
        click.echo(f"{name:64}{np.mean(values):7.1%} of {len(values)}")


def generate_frames(photo, count, random, *, has_capture_times):
    """Yield the frames of a fixed camera, past which a small object moves."""
    scene = ImageOps.fit(photo, FRAME_SIZE)
    for index in range(count):
        frame = scene.copy()
        left, top = random.integers(FRAME_SIZE[0] - 8), random.integers(FRAME_SIZE[1] - 8)
        ImageDraw.Draw(frame).ellipse((left, top, left + 6, top + 6), "#302010")
        exif = build_exif(index) if has_capture_times else b""
        yield encode(add_noise(frame, random), quality=90, exif=exif)


def measure_speed(paths, count, directory, random):
    photos = (ImageOps.fit(decode(path.read_bytes()), FRAME_SIZE) for path in paths[:count])
    first = decode(paths[0].read_bytes())
    sets = {
        "unrelated photos": [encode(photo, quality=90) for photo in photos],
        "frames with capture times": generate_frames(first, count, random, has_capture_times=True),
        "frames without": generate_frames(first, count, random, has_capture_times=False),
    }
    baseline = None
    for name, frames in sets.items():
        contents = list(frames)
        collection, _ = index_files(contents, directory / name, random)
        start = resource.getrusage(resource.RUSAGE_SELF).ru_utime
        groups = collection.duplicates(workers=1, silent=True)
        cost = (resource.getrusage(resource.RUSAGE_SELF).ru_utime - start) / len(contents)
        baseline = baseline or cost
        click.echo(
            f"{len(contents):,} {name}: {1000 * cost:.1f} ms of CPU each, {cost / baseline:.1f}x; "
            f"{sum(len(group['keys']) for group in groups)} grouped, "
            f"{sum(len(group['redundant']) for group in groups)} redundant"
        )


@click.command(help=__doc__)
@click.argument(
    "directories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--part", default="::", help="A slice of the photos in order of name, such as 1::2.")
@click.option("--frames", type=int, help="The number of frames, and of photos, to time.")
@click.option("--seed", default=0)
def main(directories, part, frames, seed):
    paths = [path for directory in directories for path in sorted(directory.rglob("*.jpg"))]
    paths = paths[slice(*(int(bound) if bound else None for bound in part.split(":")))]
    random = np.random.default_rng(seed)
    with TemporaryDirectory() as directory:
        if frames:
            measure_speed(paths, frames, Path(directory), random)
        else:
            measure_safety(paths, Path(directory), random)


if __name__ == "__main__":
    main()
