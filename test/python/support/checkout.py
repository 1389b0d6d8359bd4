"""The root of the repository."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
