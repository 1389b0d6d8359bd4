"""The README's chart: how many times faster than the best peer, as bars on a logarithmic axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from bench.page import peers
from bench.record import Record
from bench.row import OURS

HEADLINES = {
    "correlation 8x32x112x256 patch 9x9 forward": "Correlation, 8x32x112x256",
    "correlation 8x32x112x256 patch 9x9 backward": "Correlation, backward",
    "pyramid_lookup 440x1024": "RAFT's lookup, 440x1024",
    "nms clustered 5,000": "NMS, 5,000 boxes",
    "nms clustered 100,000": "NMS, 100,000 boxes",
    "nms_rotated 4,096": "Rotated NMS, 4,096 boxes",
    "roi_align 1x256x200x336, 1000 rois, 7x7 forward": "RoIAlign, 1,000 rois",
    "deformable_attention DETR encoder with backward": "Deformable attention, training",
    "deform_conv2d 2x256x100x168, 256 filters of 3x3 forward": "Deformable convolution",
    "voxelize 10 sweeps": "Voxelize, 10 LiDAR sweeps",
    "dynamic_scatter 10 sweeps, 64 channels, mean": "Dynamic scatter, 64 channels",
    "chamfer 1 x 100,000": "Chamfer, 100,000 points",
    "farthest_points 16 x 16,384, to 4,096": "Farthest points, 16 x 16,384",
    "hash insert 1,000,000": "Hash insert, 1M keys",
    "grid linear, 8 features": "Grid interpolation, 1M points",
}
PEER_LABELS = {"eager": "PyTorch", "compiled": "torch.compile"}
NOTES = {
    peers.BORROWED: "timed in another run on the same kind of machine",
    peers.SEPARATE: "measured in a separate run",
}

WIDTH, MARGIN, TOP, PITCH, BAR = 860, 20, 84, 28, 16
AXIS_LEFT, AXIS_RIGHT, OURS_RIGHT, PEER_LEFT = 232, 520, 632, 652
# The chart brings its own background, so it is legible even where the page's scheme is not the
# viewer's. The light colours are attributes, for viewers that ignore styles.
COLOURS = {
    "card": ("#ffffff", "#0d1117"),
    "ink": ("#1f2328", "#e6edf3"),
    "muted": ("#59636e", "#9198a1"),
    "rule": ("#d1d9e0", "#3d444d"),
    "win": ("#0969da", "#4493f8"),
    "loss": ("#bc4c00", "#db6d28"),
}


@dataclass(frozen=True)
class Bar:
    label: str
    ms: float
    peer: peers.Peer

    @property
    def gain(self) -> float:
        return self.peer.ms / self.ms


def svg(record: Record) -> str:
    bars = list(_bars(record))
    bottom = TOP + PITCH * len(bars)
    marks = {bar.peer.mark for bar in bars}
    notes = "; ".join(f"{mark} {note}" for mark, note in NOTES.items() if mark in marks)
    height = bottom + (60 if notes else 36)
    title = "How many times faster than the best peer"
    dark = " ".join(f".{name} {{ fill: {colours[1]} }}" for name, colours in COLOURS.items())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" font-size="13" '
        'font-family="Helvetica, Arial, sans-serif">',
        f"<title>{title}</title>",
        f"<style>@media (prefers-color-scheme: dark) {{ {dark} }}</style>",
        _box(0, 0, WIDTH, height, "card", 'rx="8"'),
        _text(MARGIN, 32, title, "ink", 'font-size="17" font-weight="bold"'),
        _text(MARGIN, 52, f"{record.machine.gpu}, float32, logarithmic scale", "muted"),
        _text(OURS_RIGHT, TOP - 8, "sceneops, ms", "muted", 'text-anchor="end"'),
        _text(PEER_LEFT, TOP - 8, "Best peer, ms", "muted"),
        *_plot(bars, bottom),
        *([_text(MARGIN, bottom + 44, notes, "muted", 'font-size="12"')] if notes else []),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _bars(record: Record) -> Iterator[Bar]:
    results = {result.name: result for result in record.results if OURS in result.times}
    for name, label in HEADLINES.items():
        if name in results and (peer := peers.best(results[name])):
            yield Bar(label, results[name].times[OURS], peer)


def _plot(bars: list[Bar], bottom: int) -> Iterator[str]:
    gains = [1, 10, *(bar.gain for bar in bars)]
    low, high = math.log10(min(gains)), math.log10(max(gains))

    def x(gain: float) -> float:
        return AXIS_LEFT + (AXIS_RIGHT - AXIS_LEFT) * (math.log10(gain) - low) / (high - low)

    for power in range(math.ceil(low), math.floor(high) + 1):
        tick = 10.0**power
        yield _box(x(tick) - 0.5, TOP, 1, bottom - TOP, "rule")
        yield _text(x(tick), bottom + 17, f"{tick:g}x", "muted", 'text-anchor="middle"')
    for index, bar in enumerate(bars):
        middle = TOP + PITCH * (index + 0.5)
        line = middle + 4.5
        left, right = sorted([x(1), x(bar.gain)])
        gain = peers.speedup_label(bar.gain)
        peer = PEER_LABELS.get(bar.peer.name, bar.peer.name)
        yield _text(MARGIN, line, bar.label, "ink")
        yield _box(left, middle - BAR / 2, right - left, BAR, "win" if bar.gain >= 1 else "loss")
        yield _text(right + 6, line, gain, "ink", 'font-weight="bold"')
        yield _text(OURS_RIGHT, line, _ms(bar.ms), "ink", 'text-anchor="end"')
        yield _text(PEER_LEFT, line, f"{peer} {_ms(bar.peer.ms)}{bar.peer.mark}", "muted")


def _ms(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 9.95 else f"{ms:#.2g}"


def _paint(colour: str, more: str) -> str:
    return f'class="{colour}" fill="{COLOURS[colour][0]}" {more}'.rstrip()


def _box(x: float, y: float, width: float, height: float, colour: str, more: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f"<rect {place} {_paint(colour, more)}/>"


def _text(x: float, y: float, text: str, colour: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {_paint(colour, more)}>{escape(text)}</text>'
