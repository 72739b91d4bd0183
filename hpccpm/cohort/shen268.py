"""The 268-node atlas of Shen et al. (2013), as BioImage Suite Web publishes it."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pooch

from hpccpm.cohort.atlases import offline
from hpccpm.cohort.simulation import LOBES
from hpccpm.errors import InputError

PUBLISHER = "https://raw.githubusercontent.com/bioimagesuiteweb/bisweb/0325420389c7cf8e7e844b8633ca0ed0a1b17ff9/web/images"
FILES = {
    "shen.json": "f1246b3dceb545d628da2d7568ce9391594aee60d5e3d5927cca2519e923a0f9",
    "atlases/humanmni.json": "0461bbf80ea1c7ddeb129adc09cadb181116235635804ab0bb27a523950d1876",
    "gray_highres_groupncut150_right5_left1_emily_reord_new.nii.gz": (
        "b9f4965d70ec997d4c4e9dab04bca44f7bddae1b2bae0afc6f37c0d3fa0314ab"
    ),
}
FINN_NETWORKS = (
    *(
        "medial frontal",
        "frontoparietal",
        "default mode",
        "motor",
        "visual I",
        "visual II",
        "visual association",
    ),
    *["subcortical-cerebellum"] * 3,
)
"""Finn et al.'s (2015) eight networks, for each of the publisher's ten."""


def _fetch(name: str, cache: Path) -> Path:
    url = f"{os.environ.get('HPCCPM_SHEN268_URL', PUBLISHER).rstrip('/')}/{name}"
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{FILES[name]}", Path(name).name, cache / "shen268"))
    except ValueError:
        raise InputError(f"{url} does not have the expected checksum, so it was discarded.") from None
    except OSError as error:
        raise offline("shen268", error) from None


def fetch_shen268(cache: Path) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The node table, the 1 mm label volume, and its affine."""
    regions, names, image = (_fetch(name, cache) for name in FILES)
    rois = json.loads(regions.read_bytes())["rois"]
    networks = json.loads(names.read_bytes())["labels"]["data"][4]["labels"]
    attributes = np.array([roi["attr"] for roi in rois])
    lobe, network = attributes[:, 0] - 1, attributes[:, 4]
    values = np.arange(1, len(rois) + 1)
    nodes = pd.DataFrame(
        {"label": values.astype(str), "value": values} | {axis: [roi[axis] for roi in rois] for axis in "xyz"}
    )
    nodes["hemisphere"] = np.where(lobe < len(LOBES), "R", "L")
    nodes["lobe"] = np.array(LOBES)[lobe % len(LOBES)]
    nodes["network"] = np.array(FINN_NETWORKS)[network - 1]
    nodes["network10"] = [networks[str(number)] for number in network]
    # The published header is not in MNI space.
    affine = nibabel.affines.from_matvec(np.eye(3), [-90, -126, -72])
    return nodes, np.asarray(nibabel.Nifti1Image.from_filename(image).dataobj), affine
