"""`sceneops detect`: decoding, the model, drawing and encoding, each on its own threads."""

import argparse
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from sceneops import media
from sceneops.cli.options import read_classes
from sceneops.export import open_model

from .detections import Detections
from .detector import Detector
from .inputs import Images, Sweeps, find_inputs
from .outputs import Outputs
from .results import open_results

_IMAGE_MODEL = "retinanet_resnet50_fpn_v2"
_MOST_LISTED_CLASSES = 8


def run_detect(options: argparse.Namespace) -> None:
    """Runs the command with its parsed options."""
    profile = media.Profile()
    with profile.stage("start"):
        is_video = Path(options.output).suffix.lower() in media.VIDEO_FORMATS
        inputs = find_inputs(
            options.inputs, options.fps, options.columns, options.max_intensity, is_video
        )
        protected = [x for x in (options.model, options.weights, options.classes) if x]
        outputs = Outputs(
            options.output, options.json, inputs.source, inputs.picture_suffix, protected
        )
        model = options.model or _default_model(inputs, options.weights)
        detector = _open_detector(model, inputs, options)

    info = {"model": model, "weights": options.weights, "threshold": detector.threshold}
    is_coco = isinstance(inputs, Images)
    count, totals = 0, Counter[str]()
    with (
        open_results(outputs.json, detector.classes, info, is_coco=is_coco) as results,
        outputs.open_pictures(profile) as write_picture,
        inputs.read(profile) as items,
        media.read_ahead(_detect_each(inputs, items, detector, profile)) as detected,
        media.progress_bar(inputs.source.count, not options.quiet, inputs.unit) as bar,
    ):
        for index, (item, found) in enumerate(detected):
            if index == 0:
                outputs.remove_earlier()
            if outputs.has_pictures:
                with profile.stage("draw"):
                    picture = inputs.draw(item, found)
                write_picture(index, picture)
            inputs.record(results, index, item, found)
            totals.update(found.names)
            count += 1
            bar.update()

    print(_summarise(totals, count, inputs.unit))
    print(f"Wrote {outputs.describe(count)}")
    if options.profile:
        print(profile.report(count))


def _default_model(inputs: Images | Sweeps, weights: str | None) -> str:
    if isinstance(inputs, Sweeps):
        return "pointpillars"
    return _IMAGE_MODEL if weights is None else "retinanet"  # It takes either version's weights.


def _open_detector(model: str, inputs: Images | Sweeps, options: argparse.Namespace) -> Detector:
    threshold = inputs.default_threshold if options.threshold is None else options.threshold
    if not 0 <= threshold <= 1:
        raise ValueError(f"expected a --threshold from 0 to 1, got {threshold}")
    classes = options.classes and read_classes(options.classes)
    predictor, record = open_model(
        model,
        weights=options.weights,
        device=media.choose_device(options.device),
        precision=options.precision,
        progress=not options.quiet,
        results_on_host=True,
    )
    if not predictor.inputs:
        raise ValueError(f"{model}: is not a detector, since it takes no input")
    return Detector(predictor, classes or (record or {}).get("classes") or (), threshold)


def _detect_each(
    inputs: Images | Sweeps, items: Iterator[Any], detector: Detector, profile: media.Profile
) -> Generator[tuple[Any, Detections], None, None]:
    for item in items:
        try:
            with profile.stage("model"):
                found = inputs.detect(detector, item)
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"{item.name}: the model failed on this {inputs.unit}: {error}"
            ) from error
        yield item, found


def _summarise(totals: Counter[str], count: int, unit: str) -> str:
    listed = [f"{name} {total:,}" for name, total in totals.most_common(_MOST_LISTED_CLASSES)]
    if len(totals) > len(listed):
        listed.append("...")
    return f"{count:,} {unit}{'s' * (count != 1)}: {', '.join(listed) or 'nothing found'}"
