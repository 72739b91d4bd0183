"""The names in an output folder."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpccpm.errors import InputError

RESULT = "result.zarr"
SUMMARY = "summary.json"
RESOLVED_JOB = "resolved-job.yaml"
CHECKPOINTS = "checkpoints"
STORAGE_ERRORS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EACCES,
    errno.EPERM,
    errno.ENOTDIR,
}


def ingest_folder(store: Path) -> Path:
    """An ingest's `output` is the cohort store, so the run's own files go beside it."""
    return store.with_name(f"{store.name}.run")


@contextmanager
def storage_errors(folder: Path) -> Iterator[None]:
    """A full or forbidden disk is the user's to fix, whether the driver or a worker meets it."""
    try:
        yield
    except OSError as error:
        if error.errno not in STORAGE_ERRORS:
            raise
        raise InputError(
            f"Cannot use {error.filename or folder}: {os.strerror(error.errno)}. Free some space, fix the "
            "permissions or choose another `output`, then run again. Finished blocks are kept."
        ) from None


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(bytes(2**16))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(
            f"The output folder {folder} cannot be written: {error.strerror}. "
            "Free some space, fix the permissions or choose another `output`."
        ) from None
