"""Makes up calls of other sizes and values from the example, to probe and to check a file."""

from collections.abc import Callable, Collection, Iterator, Mapping

import torch
from torch import Tensor

from .calls import Call
from .record import Size, Traits
from .traits import from_frames

Axis = tuple[str, int]  # An input's name, and one of its axes.

IMAGE_AXES = {0: "N", 2: "H", 3: "W"}


def resized_calls(
    example: Call, axes: Collection[Axis], traits: Mapping[str, Traits]
) -> Iterator[Call]:
    """Yields the example with other sizes along `axes`: odd ones, and then doubled ones.

    The first finds more faults, and the second suits a model that needs multiples. Both are far
    enough from the example's to change a strided layer's size too. Values are repeated or cut,
    so that they stay valid. The first also gives images other proportions, since a model may scale
    them to a size that depends on nothing else.
    """
    places = {name: place for place, name in enumerate(example.tensors)}
    for is_doubled in (False, True):

        def remake(name: str, x: Tensor, is_doubled: bool = is_doubled) -> Tensor:
            for axis, size in enumerate(x.shape):
                if (name, axis) in axes and size > 0:
                    is_height = axis == 2 and traits[name].channels is not None
                    length = 2 * size if is_doubled else _odd_size(size, is_height and size >= 128)
                    # Shifted, so that inputs differ although their examples are the same.
                    rows = torch.arange(length, device=x.device) + places[name]
                    x = x.index_select(axis, rows % size)
            return _as_bytes_hold(x, traits[name])

        yield example.map(remake)


def _odd_size(size: int, is_squashed: bool) -> int:
    if size > 16:
        return size * (5 if is_squashed else 6) // 16 | 1
    return 2 * size + 1 if size > 1 else 2


def varied_call(example: Call, traits: Mapping[str, Traits], seed: int) -> Call:
    """Returns the example with other values, and the same sizes. Those in 0..1 stay there."""
    generator = torch.Generator().manual_seed(seed)
    share = (0.3, 0.8, 0.5)[seed % 3]

    def vary(name: str, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            return x.roll(1 + seed, -1) if x.dim() else x
        noise = torch.rand(x.shape, generator=generator).to(x)
        return _as_bytes_hold((1 - share) * x + share * noise, traits[name])

    return example.map(vary)


def _as_bytes_hold(x: Tensor, traits: Traits) -> Tensor:
    """Gives an image values that uint8 can hold, so that it can be passed as frames too."""
    if not traits.takes_frames:
        return x
    return from_frames(x.mul(255).round().clamp(0, 255).byte(), False, x.dtype)


def find_shapes(
    example: Call,
    candidates: list[Axis],
    traits: Mapping[str, Traits],
    works: Callable[[Call], bool],
) -> tuple[dict[str, list[Size]], list[Call]]:
    """Returns the inputs' shapes for the record, and the calls of other sizes that worked.

    A size among the `candidates` is free if some call that changes it works.
    """
    tensors = example.tensors
    shapes: dict[str, list[Size]] = {name: list(x.shape) for name, x in tensors.items()}
    tried: dict[frozenset[Axis], Call | None] = {}

    def attempt(axes: list[Axis]) -> bool:
        if (group := frozenset(axes)) not in tried:
            tried[group] = next(filter(works, resized_calls(example, group, traits)), None)
            for name, axis in group if tried[group] else ():
                shapes[name][axis] = "?"
        return tried[group] is not None

    def size(axis: Axis) -> int:
        return tensors[axis[0]].size(axis[1])

    # One run settles the sizes that are expected to be free, and they get their usual names.
    labels = {x: usual_name(traits[x[0]], x[1], tensors[x[0]].dim()) for x in candidates}
    usual = [x for x in candidates if labels[x]]
    if usual and attempt(usual):
        for label in dict.fromkeys(filter(None, labels.values())):
            first, *others = namesakes = [x for x in usual if labels[x] == label]
            # A shared name ties sizes together, so the model must do so too.
            if not others or (
                len(others) == 1 and size(first) == size(others[0]) and not attempt(others)
            ):
                for name, index in namesakes:
                    shapes[name][index] = label

    for axis in candidates:
        # Sizes may have to change together.
        alike = [x for x in candidates if x[1] == axis[1]]
        equal = [x for x in candidates if size(x) == size(axis)]
        for group in (alike, [x for x in alike if x in equal], [axis], equal):
            if not isinstance(shapes[axis[0]][axis[1]], int) or attempt(group):
                break
    return shapes, list(filter(None, tried.values()))


def find_output_shape(
    runs: Mapping[Call, list[Tensor]], index: int, inputs: Mapping[str, list[Size]]
) -> list[Size]:
    """Returns a result's shape for the record, from each call's results and the inputs' shapes."""
    labels = {
        tuple(call.tensors[name].size(axis) for call in runs): size
        for name, shape in inputs.items()
        for axis, size in enumerate(shape)
        if isinstance(size, str)
    }
    first, *_ = runs.values()
    if any(len(x) != len(first) or x[index].dim() != first[index].dim() for x in runs.values()):
        return ["?"] * first[index].dim()
    histories = zip(*(x[index].shape for x in runs.values()), strict=True)
    shape = [x[0] if x[0] and len(set(x)) == 1 else labels.get(x, "?") for x in histories]
    # A map of one pixel may only have been rounded up to that.
    is_resized = any(isinstance(size, str) for x in inputs.values() for size in x[2:])
    return [
        "?" if is_resized and axis > 1 and size == 1 else size for axis, size in enumerate(shape)
    ]


def usual_name(traits: Traits, axis: int, rank: int) -> str | None:
    """Returns the usual name of an image's or a cloud's size, or None for any other size."""
    if traits.channels is not None or traits.takes_uint8:
        return IMAGE_AXES.get(axis)
    if traits.padding_axis == axis - rank:
        return "P"
    return "N" if traits.is_batch_optional and axis == 0 else None
