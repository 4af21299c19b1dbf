import sys

from steadybench.cli.main import main

sys.exit(main())
