"""Drop-in replacements for other libraries' operators, with one module for each library.

`install` puts them under the originals' own names. `docs/switching.md` lists the differences.
"""

from sceneops.compat._install import install

__all__ = ["install"]
