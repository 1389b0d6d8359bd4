"""The map as a dictionary and a stack, and keys to try on it."""

import torch

# One layout of the slots each: (dim, key_dtype).
LAYOUTS = [(1, torch.int32), (3, torch.int32), (3, torch.int64), (9, torch.int32)]


class DictionaryMap:
    def __init__(self, capacity):
        self.capacity = capacity
        self.clear()

    def clear(self):
        self.indices = {}
        self.free = list(reversed(range(self.capacity)))

    def need(self, keys):
        return len(self.indices.keys() | _rows(keys))

    def insert(self, keys):
        """Each row's index, and whether it is new."""
        is_new = []
        for key in _rows(keys):
            is_new.append(key not in self.indices)
            if is_new[-1]:
                self.indices[key] = self.free.pop()
        return self.find(keys)[0], is_new

    def find(self, keys):
        rows = _rows(keys)
        return [self.indices.get(key, 0) for key in rows], [key in self.indices for key in rows]

    def erase(self, keys):
        self.free += [self.indices.pop(key) for key in _rows(keys) if key in self.indices]

    def items(self):
        ordered = sorted(self.indices, key=self.indices.get)
        return [list(key) for key in ordered], sorted(self.indices.values())

    def resize(self, capacity):
        keys = sorted(self.indices, key=self.indices.get)
        self.capacity = capacity
        self.clear()
        self.indices = {key: self.free.pop() for key in keys}

    def reserve(self, capacity):
        self.free[:0] = reversed(range(self.capacity, capacity))
        self.capacity = max(capacity, self.capacity)


def _rows(keys):
    return [tuple(row) for row in keys.tolist()]


def lists(tensors):
    return tuple(tensor.tolist() for tensor in tensors)


def column(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)[:, None]


def diagonal(count, dim, device="cpu"):
    """The rows (i, ..., i) in random order, as torch-ash's tests have them."""
    return torch.randperm(count).int()[:, None].repeat(1, dim).to(device)


def universe(count, dim, dtype):
    """Keys that share most of their words, among them the ones that other maps reserve."""
    limits = torch.iinfo(dtype)
    special = torch.tensor([0, -1, 1, 2, limits.min, limits.max], dtype=dtype)
    keys = special[torch.randint(len(special), (count, dim))]
    changed = torch.arange(len(special), count)
    shifts = torch.randint(0, limits.bits - 12, changed.shape)
    keys[changed, torch.randint(dim, changed.shape)] = (changed << shifts).to(dtype)
    keys[: len(special)] = special[:count, None]
    return keys


def buffers(module):
    return [buffer.clone() for buffer in module.buffers()]
