"""The root of the repository, and its families of operators."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
FAMILIES = {path.name for path in (CHECKOUT / "ops").iterdir() if path.is_dir()} - {"common"}
