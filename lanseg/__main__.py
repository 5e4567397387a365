import sys

from lanseg.cli import main

sys.exit(main())
