"""Drop-in replacements for other libraries' operators, with one module for each library.

`docs/switching.md` lists where they differ from the originals.
"""
