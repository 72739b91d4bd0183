import warnings

import pytest

import hpccpm
from hpccpm.errors import HpccpmWarning


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def ingest(data, tmp_path):
    """Ingest the `data` folder. Any warning but our own is a failure."""

    def run(paths=data, **settings):
        settings = {"output": tmp_path / "cohort.zarr", "overwrite": not settings.get("append")} | settings
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.simplefilter("ignore", HpccpmWarning)
            return hpccpm.ingest(paths, **settings).load()

    return run
