"""The benchmark is not installed with the library, so its tests import it from the checkout."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))
