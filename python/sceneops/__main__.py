import sys

from sceneops.cli import main

sys.exit(main())
