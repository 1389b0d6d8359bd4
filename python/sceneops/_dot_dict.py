"""The dictionary in which torch-ash's demos pass their frames around."""

from typing import Any


class DotDict(dict[str, Any]):
    """A dict whose entries are also its attributes, as in torch-ash: `d.key` is `d["key"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:  # `hasattr`, `copy` and `pickle` expect this error.
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        if name not in self:
            raise AttributeError(name)
        del self[name]
