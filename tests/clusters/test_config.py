import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hpccpm import InputError
from hpccpm.clusters.config import load_cluster
from hpccpm.clusters.scripts import driver_script, worker_script
from hpccpm.clusters.workspace import Workspace

SLURM = "kind: slurm\ncores: 4\nmemory: 8GiB\n"


def load(tmp_path, text):
    (tmp_path / "cluster.yaml").write_text(text)
    return load_cluster(tmp_path / "cluster.yaml")


def test_the_shipped_files_are_valid_as_they_are_and_with_their_examples_switched_on(tmp_path):
    files = sorted((Path(__file__).parents[2] / "cluster_configs").glob("*.yaml"))
    assert [load_cluster(file).kind for file in files] == ["allocation", "local", "slurm", "slurm"]
    for file in files:
        lines = [line.removeprefix("# ") for line in file.read_text().splitlines()]
        settings = [line for line in lines if line.startswith(" ") or line.partition(" ")[0].endswith(":")]
        assert load(tmp_path, "\n".join(settings)) != load_cluster(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cores: 4", "'kind' is required"),
        ("kind: slurn", "Did you mean 'slurm'"),
        ("kind: slurm\ncores: 4", "'memory' is required"),
        (SLURM + "waltime: 10", "Did you mean 'walltime'"),
        (SLURM + "walltime: 2h", "such as 01:00:00"),
        (SLURM + "driver:\n  memroy: 1GiB", "driver: 'memroy' is not a setting. Did you mean 'memory'"),
        (SLURM + "processes: 4", "processes=4"),
        (SLURM + 'queue: "a\\necho"', "without spaces"),
        ("kind: slurm\ncores: 4\nmemory: 8000", "with a unit"),
    ],
)
def test_a_mistake_in_a_cluster_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"cluster.yaml: .*{message}"):
        load(tmp_path, text)


def test_times_and_sizes_mean_what_they_mean_to_slurm(tmp_path):
    config = load(
        tmp_path, "kind: slurm\ncores: 4\nmemory: 32G\nwalltime: 12:00:00\njob-cpu: 8\naccount: 0123"
    )
    script = worker_script(config, Workspace(tmp_path)).splitlines()
    assert {"#SBATCH -t 12:00:00", "#SBATCH --mem=32G", "#SBATCH -A 0123"} <= set(script)
    assert "#SBATCH --cpus-per-task=8" in script


def test_the_driver_has_its_own_resources_and_skipped_directives_are_left_out_of_both(tmp_path):
    config = load(
        tmp_path, SLURM + "queue: a\njob_directives_skip: [--mem]\ndriver: {queue: b, walltime: 90}"
    )
    driver, worker = (
        driver_script(config, Workspace(tmp_path), "x"),
        worker_script(config, Workspace(tmp_path)),
    )
    assert {"#SBATCH -p b", "#SBATCH -t 90", "#SBATCH --cpus-per-task=1"} <= set(driver.splitlines())
    assert "#SBATCH -p a" in worker
    assert "#SBATCH --mem" not in driver + worker


def test_paths_stay_single_words_in_scripts(tmp_path):
    workspace = Workspace(tmp_path / "a b; $(c) `d` 'e'")
    config = load(tmp_path, SLURM + "python: /my env/python\nlocal_directory: /scratch/x y")
    words = shlex.split(worker_script(config, workspace).splitlines()[-1])
    assert {"/my env/python", "/scratch/x y", str(workspace.key)} <= set(words)
    assert shlex.split(driver_script(config, workspace, "x").splitlines()[-1])[-1] == str(workspace.folder)
    with pytest.raises(InputError, match="line break"):
        worker_script(config, Workspace(tmp_path / "a\necho"))


def test_ctrl_c_still_interrupts_once_dask_jobqueue_is_loaded():
    program = "import signal; signal.signal(2, signal.SIG_IGN); import hpccpm.clusters.scripts"
    check = f"{program}; assert signal.getsignal({int(signal.SIGINT)}) is signal.SIG_IGN"
    subprocess.run([sys.executable, "-c", check], check=True)
