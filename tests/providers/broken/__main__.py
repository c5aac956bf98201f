import sys

from . import BROKEN

BROKEN[sys.argv[1]]().run()
