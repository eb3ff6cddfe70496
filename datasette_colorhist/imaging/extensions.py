"""Classification of files by their extensions."""

from importlib.util import find_spec

# The optional libraries, for JPEG XL and for some compressions of TIFF.
FORMATS_EXTRA = "datasette-colorhist[formats]"
READS_JPEG_XL = find_spec("imagecodecs") is not None
JPEG_XL_WITHOUT_READER = f"JPEG XL (install {FORMATS_EXTRA})"

_READABLE = (
    "jpg jpeg jpe jfif mpo png apng webp avif gif tif tiff bmp dib heic heif hif jp2 j2k jpf jpx "
    "psd psb 3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 "
    f"srf srw x3f {'jxl' if READS_JPEG_XL else ''}"
)
_UNREADABLE = {
    JPEG_XL_WITHOUT_READER: "" if READS_JPEG_XL else "jxl",
    "SVG": "svg svgz",
    "PostScript": "eps ps ai",
    "other": "cur dds exr hdr icns ico jxr kra pam pbm pcx pgm pnm ppm qoi tga xcf",
}
# Never opened. A .thm is a JPEG, but only the preview of a video or a RAW file.
_IGNORED = (
    "3gp aae avi bak crdownload csv db db-journal db-shm db-wal doc docx dop gz htm html ini json "
    "log lrv m4a m4v md mkv mov mp3 mp4 mpg mts part pdf pp3 sqlite thm tmp txt wav webm wmv xml "
    "xmp yaml yml zip"
)

IMAGE_EXTENSIONS = frozenset(_READABLE.split())
UNREADABLE_EXTENSIONS = {ext: kind for kind, names in _UNREADABLE.items() for ext in names.split()}
IGNORED_EXTENSIONS = frozenset(_IGNORED.split())


def get_extension(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot else ""
