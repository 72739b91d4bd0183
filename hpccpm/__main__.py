import sys

from hpccpm.cli import main

sys.exit(main())
