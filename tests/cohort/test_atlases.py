import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from hpccpm import InputError
from hpccpm.cohort import shen268
from hpccpm.cohort.atlases import load_atlas


@pytest.fixture
def publisher(shared_data, tmp_path, monkeypatch):
    """The publisher's files, served on loopback."""
    for name in shen268.FILES:
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shared_data / "shen268/bisweb" / Path(name).name, tmp_path / "site" / name)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("HPCCPM_SHEN268_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HPCCPM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "site"
    server.shutdown()
    server.server_close()


def test_shen268_matches_the_published_table_and_image(publisher, shared_data):
    atlas = load_atlas("shen268")
    expected = pd.read_csv(shared_data / "shen268/shen268_nodes.tsv", sep="\t")
    expected = expected.rename(columns={"network8": "network", "node": "value"})
    columns = ["value", "x", "y", "z", "hemisphere", "lobe", "network", "network10"]
    pd.testing.assert_frame_equal(atlas.nodes[columns], expected[columns], check_dtype=False)
    nitrc = nibabel.as_closest_canonical(
        nibabel.load(shared_data / "shen268/nitrc/shen_1mm_268_parcellation.nii.gz")
    )
    np.testing.assert_array_equal(atlas.grid, nitrc.affine)
    np.testing.assert_array_equal(atlas.members + 1, nitrc.dataobj)


def test_shen268_is_downloaded_once(publisher):
    first = load_atlas("shen268")
    shutil.rmtree(publisher)
    assert load_atlas("Shen268").digest == first.digest


def test_a_changed_download_is_discarded(publisher, tmp_path):
    (publisher / "shen.json").write_text("{}")
    with pytest.raises(InputError, match="checksum"):
        load_atlas("shen268")
    assert not list((tmp_path / "cache").rglob("*.json"))


def test_a_failed_download_says_how_to_fill_the_cache(publisher):
    shutil.rmtree(publisher)
    with pytest.raises(InputError, match="hpccpm atlas shen268"):
        load_atlas("shen268")


def test_a_label_images_centres_are_the_published_coordinates(shared_data):
    folder = shared_data / "shen268"
    nodes = load_atlas(folder / "nitrc/shen_1mm_268_parcellation.nii.gz").nodes
    expected = pd.read_csv(folder / "shen268_nodes.tsv", sep="\t")
    np.testing.assert_allclose(nodes[["x", "y", "z"]], expected[["x", "y", "z"]], atol=1)


def test_a_table_describes_an_image_by_value_whatever_its_order(tmp_path):
    nibabel.Nifti1Image(np.array([[[0, 9, 4]]], np.int16), np.eye(4)).to_filename(tmp_path / "a_dseg.nii.gz")
    (tmp_path / "a_dseg.tsv").write_text("index\tname\n0\tBackground\n9\tnine\n4\tfour\n")
    atlas = load_atlas(tmp_path / "a_dseg.nii.gz")
    assert atlas.nodes["label"][atlas.members[0, 0, 1:]].tolist() == ["nine", "four"]


def test_a_nilearn_atlas_is_read_from_the_cache_with_its_names(tmp_path, monkeypatch):
    folder = tmp_path / "nilearn/schaefer_2018"
    folder.mkdir(parents=True)
    name = "Schaefer2018_100Parcels_7Networks_order"
    (folder / f"{name}.txt").write_text(
        "".join(f"{n}\t7Networks_LH_Vis_{n}\t1\t2\t3\t0\n" for n in range(1, 101))
    )
    image = nibabel.Nifti1Image(
        np.arange(101, dtype=np.int16).reshape(1, 1, -1).repeat(2, 0).repeat(2, 1), np.eye(4)
    )
    image.to_filename(folder / f"{name}_FSLMNI152_1mm.nii.gz")
    monkeypatch.setenv("HPCCPM_CACHE", str(tmp_path))
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("tried to download"))
    nodes = load_atlas("schaefer_2018:n_rois=100").nodes
    assert nodes.loc[99, ["label", "value", "network"]].tolist() == ["7Networks_LH_Vis_100", 100, "Vis"]


@pytest.mark.parametrize(
    ("name", "message"), [("shen286", "Did you mean 'shen268'"), ("aal:versoin=1", "'version'")]
)
def test_a_mistyped_name_gets_the_nearest(name, message):
    with pytest.raises(InputError, match=message):
        load_atlas(name)


def test_a_probability_map_is_not_an_atlas(tmp_path):
    nibabel.Nifti1Image(np.linspace(0, 3, 8).reshape(2, 2, 2), np.eye(4)).to_filename(tmp_path / "p.nii")
    with pytest.raises(InputError, match="whole-number labels"):
        load_atlas(tmp_path / "p.nii")
