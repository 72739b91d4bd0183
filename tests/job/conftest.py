import pytest

import hpccpm
from tests.commands import write_yaml


@pytest.fixture
def cohort(tmp_path):
    hpccpm.save_cohort(hpccpm.simulate(subjects=60, nodes=30), tmp_path / "cohort.zarr")
    return hpccpm.open_cohort(tmp_path / "cohort.zarr").load()


@pytest.fixture
def job(tmp_path, cohort):
    """Writes a small job, with some keys changed, whose output is `tmp_path / "out"`."""

    def write(**changes):
        keys = {"analysis": "cpm", "cohort": "cohort.zarr", "output": "out", "target": "score"}
        return write_yaml(tmp_path / "job.yaml", **keys | {"cv": 5, "permutations": 50} | changes)

    return write
