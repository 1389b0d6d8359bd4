"""Decodes an image file at its full bit depth."""

import io
import logging
import threading

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps

_TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BIT_DEPTH = 24  # Its offset in the file.
_CODESTREAM_MAGIC = b"\xff\x4f\xff\x51"
_CODESTREAM_BIT_DEPTH = 42

# OpenCV's log level belongs to the process, so only one thread at a time may silence it.
_LOG_LEVEL_LOCK = threading.Lock()

# With no handler at all, logging would print what tifffile says of a file beside our own error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

Samples = NDArray[np.integer | np.floating]


def decode(content: bytes) -> tuple[Samples, int | None]:
    """Decodes the bytes of an image file, and applies its EXIF orientation.

    Returns:
        `(samples, white)`: (H, W, 3) RGB or (H, W, 1) grey samples, and the value that stands for
        white, or None if the file does not state it.
    """
    is_min_white = False  # Pillow heeds this only up to 8 bits.
    if content.startswith(_TIFF_MAGICS):
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            if not tiff.pages:
                raise ValueError("it is cut off before its first page")
            _check_channels(tiff)
            page = tiff.pages.first
            is_min_white = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
            # Pillow keeps only 8 bits of a colour channel.
            if page.photometric == tifffile.PHOTOMETRIC.RGB and np.max(page.bitspersample) > 8:
                samples = _deep_colour_tiff(page, content)
                return samples, 65535 if samples.dtype == np.uint16 else None
    image: Image.Image = Image.open(io.BytesIO(content))
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow widens the 16-bit greys of some formats to its 32-bit mode.
        is_16_bit = image.mode != "F" and (image.mode != "I" or image.format in ("PNG", "PPM"))
        grey = np.asarray(ImageOps.exif_transpose(image))[..., None]
        if is_min_white and not is_16_bit:
            raise ValueError("it has 0 for white, but states no black; save it with 0 for black")
        return 65535 - grey if is_min_white else grey, 65535 if is_16_bit else None
    if (white := _stated_white(image, content)) > 255:
        image.load()  # It says more than OpenCV about a damaged file.
        return _with_opencv(content), white
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode != "RGB":
        image = image.convert("RGBA").convert("RGB")  # RGBA suits palettes with transparency too.
    return np.array(image), 255


def _stated_white(image: Image.Image, content: bytes) -> int:
    if image.format == "PNG" and content[_PNG_BIT_DEPTH] == 16:
        return 65535
    if image.format == "JPEG2000":
        last_bit = content[content.index(_CODESTREAM_MAGIC) + _CODESTREAM_BIT_DEPTH] & 0x7F
        return (2 << last_bit) - 1
    if image.format == "PPM" and image.mode == "RGB":
        ((decoder, _, _, arguments),) = image.tile  # type: ignore[attr-defined]
        return 255 if decoder == "raw" else arguments[1]
    return 255


def _check_channels(tiff: tifffile.TiffFile) -> None:
    """Refuses a multi-channel TIFF, as ImageJ writes, of which Pillow would read one channel."""
    channels = tiff.series[0].sizes.get("channel", 1)
    page = tiff.pages.first
    if page.photometric <= tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 2:
        channels *= page.samplesperpixel
    if channels > 1:
        raise ValueError(f"it has {channels} separate channels; save it as RGB, or one as grey")


def _deep_colour_tiff(page: tifffile.TiffPage, content: bytes) -> Samples:
    # tifffile needs a further package for LZW, and OpenCV scrambles separate planes.
    if page.planarconfig == tifffile.PLANARCONFIG.CONTIG:
        return _with_opencv(content)
    planes = page.asarray()[:3]
    orientation = page.tags.valueof("Orientation", 1)
    if orientation > 4:
        planes = planes.swapaxes(1, 2)
    flips = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation, ())
    return np.flip(planes, flips).transpose(1, 2, 0)


def _with_opencv(content: bytes) -> Samples:
    try:
        import cv2  # Late, because no other image needs it.
    except ImportError:
        raise ValueError(
            "colour of more than 8 bits needs OpenCV: pip install opencv-python-headless"
        ) from None
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    with _LOG_LEVEL_LOCK:
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            bgr = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        finally:
            cv2.utils.logging.setLogLevel(level)
    if bgr is None:
        raise ValueError("it is damaged, or OpenCV does not know its type of samples")
    return bgr[..., ::-1]
