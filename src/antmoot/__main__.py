import sys

from antmoot.cli import main

sys.exit(main())
