"""Writes detections as JSON: COCO's form for images, and a plain one for sweeps."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from sceneops._files import open_whole

from .detections import Detections, class_name

_SIGNATURE = b'{"info": {"description": "sceneops detect"'


class Results:
    """The results so far. They wait in a temporary file, so that memory stays bounded."""

    def __init__(self, spool: IO[bytes], classes: Sequence[str]) -> None:
        self._spool, self._classes = spool, classes
        self._labels: set[int] = set()
        self._annotations = 0

    def add_image(self, entry: dict[str, Any], detections: Detections) -> None:
        """Adds COCO's entry for an image, which has its "id", and an annotation for each box."""
        corners = detections.boxes.astype(np.float64).clip(0, [entry["width"], entry["height"]] * 2)
        corners[:, 2:] = (corners[:, 2:] - corners[:, :2]).clip(0)
        annotations = [
            {"id": number, "image_id": entry["id"], "category_id": label, "bbox": box}
            | {"score": score, "area": round(box[2] * box[3], 2), "iscrowd": 0}
            for number, (box, score, label) in enumerate(
                _rows(corners.round(2), detections), self._annotations + 1
            )
        ]
        self._annotations += len(annotations)
        self._labels.update(detections.labels.tolist())
        self._append(entry, annotations)

    def add_sweep(self, entry: dict[str, Any], detections: Detections) -> None:
        """Adds a sweep's entry, with its detections inside."""
        rows = _rows(detections.boxes.astype(np.float64).round(4), detections)
        found = [
            {"class": class_name(self._classes, label), "label": label, "score": score, "box": box}
            for box, score, label in rows
        ]
        self._append(entry | {"detections": found}, [])

    def _append(self, entry: dict[str, Any], annotations: list[dict[str, Any]]) -> None:
        # One write, so that Ctrl-C cannot part an image from its boxes. JSON holds no raw tab.
        self._spool.write("\t".join(map(json.dumps, [entry, *annotations])).encode() + b"\n")

    def _write(self, path: Path, info: dict[str, Any], is_coco: bool) -> None:
        lists = {"sweeps": self._items(slice(1))}
        if is_coco:
            # torchvision and DETR fill the gaps in COCO's ids with names that stand for nothing.
            unused = ("N/A", "__background__", "")
            labels = self._labels | {i for i, x in enumerate(self._classes) if x not in unused}
            categories = ({"id": i, "name": class_name(self._classes, i)} for i in sorted(labels))
            lists = {
                "categories": (json.dumps(category).encode() for category in categories),
                "images": self._items(slice(1)),
                "annotations": self._items(slice(1, None)),
            }
        with open_whole(path) as stream:
            stream.write(_SIGNATURE + b", " + json.dumps(info)[1:].encode())
            for key, items in lists.items():
                stream.write(f',\n"{key}": ['.encode())
                stream.writelines(b",\n"[not index :] + item for index, item in enumerate(items))
                stream.write(b"\n]")
            stream.write(b"}\n")

    def _items(self, part: slice) -> Iterator[bytes]:
        self._spool.seek(0)
        for line in self._spool:
            yield from line.rstrip().split(b"\t")[part]


@contextmanager
def open_results(
    path: Path, classes: Sequence[str], info: dict[str, Any], *, is_coco: bool
) -> Iterator[Results]:
    """Collects results, which replace the file at `path` however the block ends.

    The file's "info" holds `info`, and "complete", which is false after an exception. An exception
    before the first result leaves any earlier file as it was.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the file, because /tmp may be held in memory.
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        results, is_complete = Results(spool, classes), False
        try:
            yield results
            is_complete = True
        finally:
            if is_complete or spool.tell():
                results._write(path, info | {"complete": is_complete}, is_coco)


def is_results_file(path: Path) -> bool:
    """Whether `open_results` wrote the file."""
    with open(path, "rb") as stream:
        return stream.read(len(_SIGNATURE)) == _SIGNATURE


def _rows(boxes: Any, detections: Detections) -> Iterator[tuple[list[float], float, int]]:
    scores = detections.scores.astype(np.float64).round(6)
    return zip(boxes.tolist(), scores.tolist(), detections.labels.tolist(), strict=True)
