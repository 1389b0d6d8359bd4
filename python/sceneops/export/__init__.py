"""Writes models as files that a C++ process can run: TorchScript, or AOTInductor packages."""

from .bundled import export_model
from .formats import save_package, save_torchscript

__all__ = ["export_model", "save_package", "save_torchscript"]
