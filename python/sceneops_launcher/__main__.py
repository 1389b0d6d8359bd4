import sys

from sceneops_launcher import main

sys.exit(main())
