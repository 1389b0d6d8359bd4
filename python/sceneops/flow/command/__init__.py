"""`sceneops flow`: streams frames through a flow model. Needs the `media` extra."""

import itertools
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from sceneops.export import open_model
from sceneops.media import Profile, choose_device, download, find_frames, progress_bar, read_image

from .colouring import Colouring
from .estimator import Estimator
from .outputs import Output, check_outputs
from .truth import Scorer


def run_flow(
    inputs: Sequence[Path],
    output_names: Sequence[str],
    *,
    truth: Path | None,
    model: str,
    weights: str | None,
    device: str | None,
    precision: str | None,
    max_length: float | None,
    rate: Fraction | None,
    is_quiet: bool,
    is_profiled: bool,
) -> None:
    """Estimates the flow from each frame to the next. docs/flow.md describes the arguments."""
    source, profile = find_frames(inputs, rate), Profile()
    if not source.is_video and len(source.paths) < 2:
        read_image(source.paths[0])  # It may be no image at all.
        raise ValueError(f"{source.paths[0]}: one frame has no flow; give two or more, or a video")
    scorer = Scorer(truth, source, profile) if truth else None
    outputs = [Output(name, source, profile) for name in output_names]
    others: list[Path | str] = [
        model,
        *([weights] if weights else []),
        *(scorer.paths if scorer else []),
    ]
    check_outputs(outputs, [*source.paths, *others], [x for x in inputs if x.is_dir()])
    total, step = source.count and source.count - 1, 1
    if scorer and not outputs and (scored := scorer.skip_unscored()):
        # As in KITTI's folders, the other pairs may span two scenes of different sizes.
        source, total, step = replace(source, paths=scored), len(scored) // 2, 2
    raw, drawn = ([x for x in outputs if x.is_drawn == is_drawn] for is_drawn in (False, True))
    colouring = Colouring(drawn, max_length, profile)
    with profile.stage("start"):
        device = choose_device(device)
        predictor, _ = open_model(
            model, weights=weights, device=device, precision=precision, progress=not is_quiet
        )
        estimator = Estimator(predictor, model, profile)

    count = 0
    with ExitStack() as stack:
        # In this order, each stage is closed before those that it feeds.
        bar = stack.enter_context(progress_bar(total, not is_quiet))
        if scorer:
            stack.enter_context(scorer)
        for output in outputs:
            stack.enter_context(output)
        stack.enter_context(colouring)
        frames = stack.enter_context(source.read(profile))
        pairs = itertools.islice(itertools.pairwise(frames), 0, None, step)
        for frame, flow in stack.enter_context(estimator.run(pairs)):
            colouring.add(flow, frame)
            if raw or scorer:
                with profile.stage("download"):
                    values = download(flow.permute(1, 2, 0))
                for output in raw:
                    output.write(values, frame)
                if scorer:
                    scorer.add(values, frame)
            count += 1
            bar.update()
    if not count:
        raise ValueError(f"{source.paths[0]}: has one frame, and flow needs two")

    if is_profiled:
        print(profile.report(count), file=sys.stderr)
    for output in outputs:
        scale = f", with full colour at {colouring.max_length:g} px" if output.is_drawn else ""
        print(f"Wrote {output}{scale}")
    if scorer:
        print(scorer.report())
