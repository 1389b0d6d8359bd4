"""Writes models as files that a C++ process can run: TorchScript, or AOTInductor packages."""

from .bundled import export_model
from .formats import save_package, save_torchscript
from .opening import open_model
from .record import read_record
from .saving import save_model

__all__ = [
    "export_model",
    "open_model",
    "read_record",
    "save_model",
    "save_package",
    "save_torchscript",
]
