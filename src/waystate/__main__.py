import sys

from waystate.cli import main

sys.exit(main())
