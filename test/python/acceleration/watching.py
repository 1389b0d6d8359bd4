"""Sees which operators a model runs."""

from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode


class Operators(TorchDispatchMode):
    """Counts the calls of each operator, by names such as "aten::add"."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator._schema.name] += 1
        return operator(*args, **(kwargs or {}))

    def count(self, part):
        return sum(count for name, count in self.counts.items() if part in name)


def watch(function, *arguments):
    """The call's result, and its `Operators`."""
    with Operators() as operators:
        return function(*arguments), operators
