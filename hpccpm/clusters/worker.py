"""What a worker job runs: Dask's own worker command, in a process set up for a shared machine."""

import os
import sys
from pathlib import Path

from distributed.cli.dask_worker import main

from hpccpm.clusters.compiling import take_turns_compiling

if __name__ == "__main__":
    take_turns_compiling(Path(os.environ["HPCCPM_SPARE_CACHE"]))
    main(["--no-nanny", "--worker-class", "hpccpm.clusters.servers.PrivateWorker", *sys.argv[1:]])
