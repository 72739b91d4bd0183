"""Driving the command line from tests."""

import io
import json
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import xarray as xr
import yaml

from hpccpm.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def command(*words):
    """Run a command in this process, which saves its imports."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(*words):
    outcome = command(*words)
    assert outcome.status == 0, outcome.err
    return outcome.out


def refusal(*words):
    outcome = command(*words)
    assert outcome.status == 2, outcome
    assert outcome.err.count("Error: ") == 1
    return outcome.err.partition("Error: ")[2]


def start(*words, log, prelude="pass"):
    """Start a command as a process of its own."""
    program = f"{prelude}; import sys, hpccpm.cli; sys.exit(hpccpm.cli.main())"
    with log.open("ab") as file:
        return subprocess.Popen([sys.executable, "-c", program, *map(str, words)], stdout=file, stderr=file)


def status(folder):
    return json.loads(succeed("status", folder, "--json"))


def write_yaml(path, **keys):
    path.write_text(yaml.safe_dump(keys, sort_keys=False))
    return path


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)
    return value


def saved_result(folder):
    return xr.load_dataset(folder / "result.zarr", engine="zarr")


def assert_same_result(actual, expected):
    np.testing.assert_array_equal(actual["selection_frequency"], expected["selection_frequency"])
    for name in ("prediction", "score", "null", "p_value", "p_corrected"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6, atol=1e-6, err_msg=name)
