"""Ingest beside the script that a user would write: `python -m benchmarks.ingest text|nifti|memory|open`.

Each side is a fresh process, timed from start to exit, on files in the page cache.
Their results are compared.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
from scipy.spatial import KDTree

import hpccpm

NODES = 268
TEXT_SCRIPT = """
import sys, pathlib, numpy as np
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import EmpiricalCovariance
series = [np.loadtxt(path) for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
r = ConnectivityMeasure(EmpiricalCovariance(store_precision=False), kind="correlation").fit_transform(series)
np.save(sys.argv[2], np.arctanh(r[:, *np.triu_indices(r.shape[1], 1)]))
"""
NIFTI_SCRIPT = """
import sys, pathlib, numpy as np
from nilearn.maskers import NiftiLabelsMasker
masker = NiftiLabelsMasker(
    sys.argv[3], smoothing_fwhm=float(sys.argv[4]) or None, detrend=True, high_pass=0.01, low_pass=0.1, t_r=2,
    standardize="zscore_sample", reports=False,
)
rows = []
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.nii.gz")):
    signals = masker.fit_transform(path, confounds=np.loadtxt(path.with_name(f"rp_{path.name[:-7]}.txt")))
    rows.append(np.arctanh(np.corrcoef(signals.T)[np.triu_indices(signals.shape[1], 1)]))
np.save(sys.argv[2], rows)
"""
OPEN_SCRIPT = """
import resource, sys, time, numpy as np
from hpccpm import open_cohort
open_cohort(sys.argv[1]).fc[0, 0].values
before, start = resource.getrusage(0).ru_maxrss, time.perf_counter()
fc = open_cohort(sys.argv[1]).fc.values
seconds, grown = time.perf_counter() - start, (resource.getrusage(0).ru_maxrss - before) / 1024
print(f"{fc.shape}: {seconds:.3f} s; peak memory grew by {grown:.0f} MiB for {fc.nbytes / 2**20:.0f} MiB")
np.save(sys.argv[1] + ".npy", fc)
del fc
readers = {"hpccpm": lambda path: open_cohort(path).fc.values, "NumPy": lambda path: np.load(path + ".npy")}
for name, read in 3 * [*readers.items()]:
    start = time.perf_counter()
    read(sys.argv[1])
    print(f"again, {name}: {time.perf_counter() - start:.3f} s")
"""


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak MiB of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-W", "ignore", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def ingest(folder: Path, *options: object) -> tuple[float, float]:
    return timed(
        "-m", "hpccpm", "ingest", folder / "data", "--output", folder / "cohort", "--overwrite", *options
    )


def compare(folder: Path, title: str, ours: tuple[float, float], theirs: tuple[float, float]) -> None:
    gap = np.abs(hpccpm.open_cohort(folder / "cohort").fc.values - np.load(folder / "script.npy")).max()
    print(
        f"{title}: hpccpm {ours[0]:.1f} s, {ours[1]:.0f} MiB; script {theirs[0]:.1f} s, {theirs[1]:.0f} MiB; "
        f"{theirs[0] / ours[0]:.1f} x; largest difference {gap:.0e}"
    )


def series(seed: int, frames: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    return random.standard_normal((frames, NODES)) + random.standard_normal((frames, 1))


def link_copies(originals: list[Path], count: int) -> None:
    """Hard links save the time and disk of writing them all. Each is still read and parsed on its own."""
    for number in range(len(originals), count):
        source = originals[number % len(originals)]
        os.link(source, source.with_name(f"sub-{number:05}{''.join(source.suffixes)}"))


def text(folder: Path, count: int, number_format: str) -> None:
    originals = [folder / f"data/sub-{seed:05}.txt" for seed in range(10)]
    for seed, path in enumerate(originals):
        np.savetxt(path, series(seed, 1200), number_format)
    options = "--orientation", "time-by-node"
    ingest(folder, *options)  # Compiles the parser, if this is the first use.
    link_copies(originals, count)
    ours = ingest(folder, *options)
    theirs = timed("-c", TEXT_SCRIPT, folder / "data", folder / "script.npy")
    compare(folder, f"{count} series, 1,200 x {NODES}, as {number_format}", ours, theirs)


def write_runs(folder: Path, count: int) -> None:
    """Runs like fMRIPrep's: gzipped float32 on the 2 mm MNI grid, zero outside a brain-sized ellipsoid."""
    shape, frames, random = (91, 109, 91), 150, np.random.default_rng(0)
    affine = nibabel.affines.from_matvec(2 * np.eye(3), [-90, -126, -72])
    voxels = np.indices(shape).reshape(3, -1).T
    inside = (((voxels - np.array(shape) / 2) / [37, 46, 35]) ** 2).sum(axis=1).reshape(shape) < 1
    brain = np.argwhere(inside)
    labels = np.zeros(shape, np.int16)
    labels[inside] = 1 + KDTree(random.choice(brain, NODES, replace=False)).query(brain)[1]
    nibabel.Nifti1Image(labels, affine).to_filename(folder / "atlas.nii.gz")
    values = np.zeros((*shape, frames), np.float32, order="F")
    noise = random.standard_normal((len(brain), frames), np.float32)
    values[inside] = 1000 + 10 * series(0, frames).T[labels[inside] - 1] + 20 * noise
    image = nibabel.Nifti1Image(values, affine)
    image.header.set_zooms((2, 2, 2, 2))
    image.to_filename(folder / "data/sub-00000.nii.gz")
    link_copies([folder / "data/sub-00000.nii.gz"], count)
    for number in range(count):
        np.savetxt(
            folder / f"data/rp_sub-{number:05}.txt", random.normal(0, 1e-3, (frames, 6)).cumsum(axis=0)
        )


def nifti(folder: Path, count: int, smoothing: float) -> None:
    # A child's peak memory starts from its parent's, so the parent stays small.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_runs, folder, count).result()
    cleaning = (
        "--detrend",
        "--high-pass",
        0.01,
        "--low-pass",
        0.1,
        "--motion-terms",
        6,
        "--smoothing",
        smoothing,
    )
    ours = ingest(folder, "--atlas", folder / "atlas.nii.gz", *cleaning)
    theirs = timed(
        "-c", NIFTI_SCRIPT, folder / "data", folder / "script.npy", folder / "atlas.nii.gz", smoothing
    )
    compare(folder, f"{count} runs, 91 x 109 x 91 x 150, smoothed by {smoothing:g} mm", ours, theirs)


def memory(folder: Path, count: int) -> None:
    for size in count, 4 * count:
        for seed in range(size):
            np.save(folder / f"data/sub-{seed:05}.npy", series(seed, 20))
        seconds, peak = ingest(folder, "--orientation", "time-by-node")
        print(
            f"{size} subjects, {size * NODES * (NODES - 1) * 2 / 2**20:.0f} MiB of edges: {seconds:.1f} s, "
            f"{peak:.0f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["text", "nifti", "memory", "open"])
    parser.add_argument("--count", type=int, help="Subjects or runs.")
    parser.add_argument("--format", default="%.6f", help="How the text series' numbers are written.")
    parser.add_argument("--smoothing", type=float, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").mkdir()
        if arguments.case == "text":
            text(folder, arguments.count or 1000, arguments.format)
        elif arguments.case == "nifti":
            nifti(folder, arguments.count or 12, arguments.smoothing)
        elif arguments.case == "memory":
            memory(folder, arguments.count or 2500)
        else:
            timed("-m", "hpccpm", "simulate", folder / "cohort", "--subjects", arguments.count or 1000)
            subprocess.run([sys.executable, "-c", OPEN_SCRIPT, folder / "cohort"], check=True)


if __name__ == "__main__":
    main()
