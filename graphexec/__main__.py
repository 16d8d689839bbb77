"""python -m graphexec"""

import sys

from graphexec.cli import main

sys.exit(main())
