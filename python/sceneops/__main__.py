"""Runs the `sceneops` command for `python -m sceneops`."""

import sys

from sceneops.cli import main

sys.exit(main())
