"""What `save_model` knows of a model before it writes anything."""

import dataclasses
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from .calls import Call
from .record import Traits
from .reference import Reference
from .resizing import Axis
from .traits import find_traits, from_frames, require_inputs

PRECISIONS = {"float32": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}


class Subject:
    """A model that is to be saved. The arguments are those of `save_model`.

    Attributes:
        facts: The fields of the record that do not depend on the format.
        reference: The eager model.
        example: The call that the file is made from, with floating images and batched clouds.
        traits: Those of each tensor in `example`.
        own_images: The inputs that the model itself takes as uint8 frames.
        free: The axes whose sizes the file should leave free.
        must_be_free: Whether it is an error if the model fixes one of them.
        output_names: A name for each tensor of the result.
        rounding: The coarsest dtype that the file computes in.
    """

    def __init__(
        self,
        model: nn.Module,
        examples: object,
        precision: str,
        dynamic: bool | Mapping[str, Sequence[int]],
        images: Mapping[str, str],
        ranges: Mapping[str, tuple[float, float]],
        padded: Mapping[str, int],
        output_names: Sequence[str] | None,
        facts: Mapping[str, object],
    ) -> None:
        self.precision, self.facts = precision, facts
        dtypes = {PRECISIONS[precision], *(x.dtype for x in model.parameters())}
        self.rounding = next(x for x in reversed(PRECISIONS.values()) if x in dtypes)

        declared: dict[str, str] = getattr(model, "_image_inputs", {})

        def as_floats(name: str, x: Tensor) -> Tensor:
            return from_frames(x, declared[name] == "BGR", torch.float32) if name in declared else x

        given = self.example = Call.bind(model, examples).map(as_floats)
        self.reference = Reference(model, given)
        self.own_images = [x for x in declared if images.get(x, declared[x]) == declared[x]]
        self.output_names = self._name_outputs(output_names, getattr(model, "_output_names", ()))

        clouds = {
            x: i for x, i in getattr(model, "_padded_inputs", {}).items() if x in given.tensors
        }
        self.traits: dict[str, Traits] = find_traits(
            given, {**self.reference.images, **images}, ranges, {**clouds, **padded}
        )
        for name in clouds:
            self._try_optional_batch(name)
        self.must_be_free = isinstance(dynamic, Mapping)
        self.free = self._free_axes(dynamic, given)

    def _name_outputs(self, given: Sequence[str] | None, declared: Sequence[str]) -> list[str]:
        results = self.reference.results(self.example)
        if given is None:  # A subclass may return more than its base class has named.
            return list(declared if len(declared) == len(results) else results)
        names = [given] if isinstance(given, str) else list(given)
        if not len(names) == len(set(names)) == len(results):
            raise ValueError(f"output_names: expected {len(results)} different names, got {names}")
        return names

    def _try_optional_batch(self, cloud: str) -> None:
        """Finds whether a cloud is taken with and without a batch axis, as by PointPillars."""
        points = self.example.tensors[cloud]
        if self.traits[cloud].padding_axis != -2 or points.dim() > 3:
            return
        is_batched = points.dim() == 3
        changed = points[0] if is_batched else points[None]
        other = self.example.map(lambda name, x: changed if name == cloud else x)

        def ranks(call: Call) -> list[int]:
            return [x.dim() for x in self.reference.results(call).values()]

        if self.reference.takes(other) and ranks(other) == ranks(self.example):
            self.traits[cloud] = dataclasses.replace(self.traits[cloud], is_batch_optional=True)
            self.example = self.example if is_batched else other

    def _free_axes(self, dynamic: bool | Mapping[str, Sequence[int]], given: Call) -> list[Axis]:
        tensors = self.example.tensors
        if not isinstance(dynamic, Mapping):
            axes = [(name, axis) for name, x in tensors.items() for axis in range(x.dim())]
            return [(x, i) for x, i in axes if dynamic and not (i == 1 and self.traits[x].channels)]
        require_inputs("dynamic", dynamic, given)
        free = []
        for name, chosen in dynamic.items():
            rank = given.tensors[name].dim()
            if not all(-rank <= axis < rank for axis in chosen):
                raise ValueError(f"dynamic: {name} has {rank} axes, got {list(chosen)}")
            free += [(name, axis % rank + tensors[name].dim() - rank) for axis in chosen]
        return free
