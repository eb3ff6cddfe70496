import gc
import io
import struct
import subprocess
import sys
import weakref

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngImageFile
from support.image_files import (
    build_blank_webp,
    build_exif,
    build_png,
    build_png_chunk,
    encode_heic,
    encode_image,
    encode_tiff,
    load_photo,
)

from datasette_colorhist.errors import ColorhistError, TooLargeError
from datasette_colorhist.imaging.decode import decode

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def build_jpeg_header(width, height, mode="RGB", **options):
    content = encode_image(Image.new(mode, (16, 16)), "JPEG", **options)
    return content.replace(b"\x08\0\x10\0\x10", struct.pack(">BHH", 8, height, width))


def build_heic_header(width, height, **options):
    content = encode_heic(load_photo(64, 64), **options)
    return content.replace(
        b"ispe\0\0\0\0\0\0\0@\0\0\0@", struct.pack(">4s4xII", b"ispe", width, height)
    )


def build_huge_tile_tiff():
    content = encode_tiff(load_photo(16, 16), tile=(16, 16), compression="zlib")
    for tag in 322, 323:
        content = content.replace(*(struct.pack("<HHII", tag, 4, 1, side) for side in (16, 2**14)))
    return content


def build_huge_frame_gif():
    content = encode_image(Image.new("P", (7, 7)), "GIF", disposal=2)
    return content.replace(b",\0\0\0\0\7\0\7\0", b",\0\0\0\0" + struct.pack("<HH", 9000, 9000))


ANIMATED = build_png_chunk(b"acTL", struct.pack(">II", 2, 0))
OVERSIZED = {
    "thread": (build_png((1, 60_000_000), 1, 0, []), "100,000 a side"),
    "webp": (build_blank_webp(7900, 7900), "MB of memory"),
    "progressive": (build_jpeg_header(8000, 7900, progressive=True, subsampling=0), "MB of memory"),
    "cmyk": (build_jpeg_header(8000, 6000, "CMYK", progressive=True), "MB of memory"),
    "heic": (build_heic_header(8000, 6000, chroma=444), "MB of memory"),
    "animated": (build_png((6000, 6000), 8, 6, [], ANIMATED), "MB of memory"),
    "tile": (build_huge_tile_tiff(), "MB of memory"),
    "frame": (build_huge_frame_gif(), "64 megapixels"),
    "psd": (b"8BPS\0\1" + struct.pack(">6xHIIHH", 4, 7000, 7000, 16, 3), "MB of memory"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_image_is_rejected_from_its_header(name):
    content, message = OVERSIZED[name]
    with pytest.raises(TooLargeError, match=message):
        decode(content)


@pytest.mark.parametrize(
    "content",
    [
        build_jpeg_header(8192, 6144)[:-20],
        build_jpeg_header(8192, 6144, progressive=True, subsampling=1)[:-200],
        build_png((8064, 6048), 8, 6, [])[:-20],
        build_heic_header(8064, 6048, exif=build_exif({274: 6}).tobytes()),
    ],
    ids=["jpeg", "progressive", "png", "heic"],
)
def test_camera_sizes_are_accepted(content):
    """These are only headers, so they fail once the decoder has started."""
    with pytest.raises(ColorhistError, match="damaged"):
        decode(content)


def test_a_higher_limit_on_pixels_allows_more_memory_but_no_longer_side():
    content = build_blank_webp(4400, 4400)
    with pytest.raises(TooLargeError):
        decode(content)
    assert decode(content, max_megapixels=70).pixels.rgb[0, 0].tolist() == [255, 0, 0]
    with pytest.raises(TooLargeError, match="a side"):
        decode(OVERSIZED["thread"][0], max_megapixels=300)


def test_a_blob_in_memory_counts_and_a_file_does_not():
    content = encode_image(Image.new("RGB", (2600, 2600)), compress_level=1) + bytes(62_000_000)
    assert decode(io.BytesIO(content)).width == 2600
    with pytest.raises(TooLargeError, match="MB of memory"):
        decode(content)


def test_header_segments_count_towards_the_budget():
    content = encode_image(load_photo(), "JPEG")
    with pytest.raises(TooLargeError, match="MB of memory"):
        decode(content[:2] + b"\xff\xe5\0\2" * 2_000_000 + content[2:])


def test_an_error_keeps_no_pixels_alive(monkeypatch):
    images, load = [], PngImageFile.load_prepare
    monkeypatch.setattr(
        PngImageFile, "load_prepare", lambda self: images.append(weakref.ref(self)) or load(self)
    )
    with pytest.raises(ColorhistError) as caught:
        decode(encode_image(load_photo())[:2000])
    assert "cut short" in str(caught.value)
    assert [image() for image in images] == [None]


COLLECTS_WHILE_SQL_WAITS = """
import gc, sqlite3, sys, threading
from PIL.PngImagePlugin import PngImageFile
from datasette_colorhist.imaging import budget
from datasette_colorhist.imaging.decode import decode

budget.STALL_TIMEOUT_SECONDS = 1
connection = sqlite3.connect(":memory:", check_same_thread=False)
has_slot, sql_waits, load = threading.Event(), threading.Event(), PngImageFile.load_prepare
connection.create_function("wait", 0, lambda: decode(sys.argv[1]).width)

def detect_wait(phase, info):
    # The SQL function collects once before it waits. The cursor becomes garbage after that.
    if phase == "stop" and info["generation"] == 2 and has_slot.is_set():
        threading.Timer(0.1, sql_waits.set).start()

gc.callbacks.append(detect_wait)

def make_garbage(image):
    if not has_slot.is_set():
        cycle = [connection.execute("select 1 union select 2")]
        cycle.append(cycle)
        has_slot.set()
        sql_waits.wait()
        del cycle
        gc.collect()
    load(image)

PngImageFile.load_prepare = make_garbage
threading.Thread(target=decode, args=[sys.argv[1]]).start()
has_slot.wait()
print(connection.execute("select wait()").fetchone()[0])
gc.callbacks.clear()
"""


def test_collecting_a_cursor_does_not_deadlock_with_a_waiting_sql_call(tmp_path):
    path = tmp_path / "large.png"
    Image.new("RGB", (2600, 2600)).save(path, compress_level=1)
    command = [sys.executable, "-c", COLLECTS_WHILE_SQL_WAITS, path]
    assert int(subprocess.check_output(command, timeout=60)) == 2600


@pytest.mark.parametrize("format", ["PNG", "GIF", "TIFF", "JPEG", "WEBP", "JPEG2000"])
def test_a_blob_is_freed_without_garbage_collection(format):
    content = encode_image(load_photo(), format)
    before = sys.getrefcount(content)
    decode(content)
    assert sys.getrefcount(content) == before


def test_garbage_collection_stays_enabled_during_a_decode():
    states = set()

    class RecordingFile(io.BytesIO):
        def read(self, size=-1):
            states.add(gc.isenabled())
            return super().read(size)

    decode(RecordingFile(encode_image(load_photo())))
    assert states == {True}


EIGHT_AT_ONCE = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from datasette_colorhist.imaging.decode import decode

def read_peak_bytes():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

before = read_peak_bytes()
list(ThreadPoolExecutor(8).map(lambda _: decode(sys.argv[1], crop=(0, 0, 1, 0.9)), range(8)))
print(read_peak_bytes() - before)
"""


@on_linux
def test_eight_concurrent_decodes_use_under_twice_the_memory_of_one(tmp_path):
    path = tmp_path / "turned.png"
    path.write_bytes(
        encode_image(np.full((3000, 4000, 4), 99, np.uint8), exif=build_exif({274: 6}))
    )
    output = subprocess.check_output([sys.executable, "-c", EIGHT_AT_ONCE, path])
    assert int(output) < 2 * 3000 * 4000 * 4
