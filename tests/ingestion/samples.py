"""Small series, and slow, obvious versions of what ingest makes of them."""

import json

import numpy as np

LABELS = ["LH_Vis", "LH_Motor", "LH_Default", "RH_Vis", "RH_Motor", "RH_Default"]


def series(seed, frames=40, nodes=6):
    random = np.random.default_rng(seed)
    return random.normal(size=(frames, nodes)) + 0.6 * random.normal(size=(frames, 1))


def correlation(seed):
    return np.corrcoef(series(seed).T)


def upper(matrix):
    return matrix[np.triu_indices(len(matrix), 1)]


def z(signals):
    return np.arctanh(upper(np.corrcoef(signals.T)))


def z_matrix(seed, diagonal=0.0):
    matrix = np.arctanh(correlation(seed) * (1 - np.eye(6)))
    np.fill_diagonal(matrix, diagonal)
    return matrix


def assert_edges(cohort, expected):
    np.testing.assert_allclose(cohort.fc.values, np.array(expected), atol=1e-5, rtol=0)


def notes(cohort):
    return "\n".join(note for record in json.loads(cohort.attrs["ingests"]) for note in record["notes"])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def table(values, columns=None, rows=None, separator="\t"):
    lines = [["n/a" if np.isnan(value) else repr(float(value)) for value in row] for row in values]
    if rows is not None:
        lines, columns = (
            [[row, *line] for row, line in zip(rows, lines, strict=True)],
            columns and ["Node", *columns],
        )
    return "".join(separator.join(line) + "\n" for line in [columns] * bool(columns) + lines)
