import sys

from waystate import WaystateError

from . import main

try:
    sys.exit(main(sys.argv[1:], "waystate.db"))
except WaystateError as error:
    sys.exit(f"{error.code}: {error.message}")
