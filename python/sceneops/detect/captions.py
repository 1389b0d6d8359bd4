"""The colours of classes, and the captions that name boxes."""

import functools
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .detections import Detections

Colour = tuple[int, int, int]
Rectangle = tuple[int, int, int, int]  # Left, top, right and bottom; the last two lie outside.

# Light enough for dark text. Their number is prime, so that no stride of labels shares a colour.
_PALETTE: tuple[Colour, ...] = (
    (255, 110, 156), (255, 214, 51), (61, 224, 132), (66, 200, 255), (255, 150, 56),
    (196, 150, 255), (184, 240, 60), (56, 232, 220), (255, 122, 106), (240, 140, 250),
    (140, 170, 255), (236, 196, 140), (170, 240, 190),
)  # fmt: skip
_INK = (16, 18, 24)
_MOST_HIDDEN = 0.1  # The share of a caption that others may cover.


def class_colour(label: int) -> Colour:
    """Returns the RGB colour of a class."""
    return _PALETTE[label % len(_PALETTE)]


def draw_captions(
    picture: NDArray[np.uint8], detections: Detections, boxes: list[Rectangle], size: int
) -> None:
    """Writes each class and score at a corner of its box, unless better ones leave no room."""
    height, width = picture.shape[:2]
    names, labels = detections.names, detections.labels.tolist()
    taken = np.zeros((len(boxes), 4), np.int64)
    placed = []
    for rank, index in enumerate(np.argsort(-detections.scores, kind="stable").tolist()):
        colour = class_colour(labels[index])
        name = render_text(f" {names[index]} ", size, _INK, colour)
        score = render_text(f" {detections.scores[index]:.0%} ", size, _INK, colour)
        fits = name.shape[1] + score.shape[1] <= width
        caption = (np.hstack([name, score]) if fits else name)[:height, :width]

        rows, columns = caption.shape[:2]
        left, top, right, bottom = boxes[index]
        xs = np.clip([left, right - columns], 0, width - columns).tolist()
        ys = np.clip([top - rows, top, bottom, bottom - rows], 0, height - rows).tolist()
        places = np.array([(x, y, x + columns, y + rows) for y in ys for x in xs])
        overlaps = _overlaps(places, taken[:rank])
        if overlaps.min() <= _MOST_HIDDEN * rows * columns:
            taken[rank] = places[overlaps.argmin()]
            placed.append((caption, taken[rank]))
    for caption, (left, top, right, bottom) in reversed(placed):
        picture[top:bottom, left:right] = caption


@functools.lru_cache(maxsize=2048)
def render_text(text: str, size: int, ink: Colour, paper: Colour) -> NDArray[np.uint8]:
    """Returns a line of text as RGB pixels. They are kept, so that a video only copies them."""
    font, text = _font(size, text.isascii()), text.replace("\n", " ")
    image = Image.new("RGB", (round(font.getlength(text)), round(1.35 * size)), paper)
    ImageDraw.Draw(image).text((0, size), text, ink, font, anchor="ls")
    return np.asarray(image)


@functools.cache
def _font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if not is_ascii:  # Pillow's own font has no other letters.
        with suppress(OSError):
            return ImageFont.truetype("DejaVuSans.ttf", size)
    return ImageFont.load_default(size)


def _overlaps(places: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the area that each rectangle shares with the others."""
    low = np.maximum(places[:, None, :2], others[:, :2])
    high = np.minimum(places[:, None, 2:], others[:, 2:])
    return (high - low).clip(0).prod(2).sum(1)
