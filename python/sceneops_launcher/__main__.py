"""Runs the `sceneops` command for `python -m sceneops_launcher`."""

import sys

from sceneops_launcher import main

sys.exit(main())
