"""Parcel and tissue signals from NIfTI and dense CIFTI images, a few volumes at a time."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from scipy import ndimage, sparse

from hpccpm.cohort.atlases import Atlas
from hpccpm.errors import InputError
from hpccpm.ingestion.arrays import check_size
from hpccpm.ingestion.layout import Series
from hpccpm.ingestion.nodes import NodeSet
from hpccpm.ingestion.options import Options, flag

MAX_VOXELS, MAX_FRAMES = 2**27, 10**5
TISSUE_PROBABILITY = 0.99
_BEST_COMPRESSION = 1032
_READ_BYTES = 2**21
_MASKS = {"white_matter": ["white_mask"], "csf": ["csf_mask"], "compcor": ["white_mask", "csf_mask"]}
_building = threading.Lock()


def load_image(path: Path) -> Any:
    """An image whose header is believable. Its data are not read yet."""
    image: Any = nibabel.load(path)
    is_cifti = isinstance(image, nibabel.Cifti2Image)
    check_size(image.shape[1:] if is_cifti else image.shape[:3], MAX_VOXELS)
    check_size(image.shape[:1] if is_cifti else image.shape[3:] or (1,), MAX_FRAMES)
    claimed = image.dataobj.offset + prod(map(int, image.shape)) * image.dataobj.dtype.itemsize
    if claimed > path.stat().st_size * (_BEST_COMPRESSION if path.suffix == ".gz" else 1):
        raise InputError(f"its header claims {claimed:,} bytes, more than it holds; it may be cut short")
    return image


def series_step(axis: Any) -> float | None:
    return float(axis.step) if axis.unit.upper() == "SECOND" and axis.step > 0 else None


def _header_tr(header: Any) -> float | None:
    step, unit = float(header.get_zooms()[3]), header.get_xyzt_units()[1]
    step = round(step * {"msec": 1e-3, "usec": 1e-6}.get(unit, 1), 6)
    # Many programs leave 1 with no unit when they do not know.
    return step if 0 < step < 30 and (unit, step) != ("unknown", 1) else None


def read_image(
    path: Path, atlas: Atlas, tissues: Sequence[str], masks: Mapping[str, Path], first: int, options: Options
) -> Series:
    """`tissues` names the nuisance signals to take from the image, and `first` is its first steady frame."""
    image = load_image(path)
    nodes = NodeSet(len(atlas.nodes), tuple(atlas.nodes["label"]))
    is_cifti = isinstance(image, nibabel.Cifti2Image)
    if atlas.space != ("surface" if is_cifti else "volume"):
        raise InputError(f"it needs a {'CIFTI dlabel' if is_cifti else 'NIfTI label image'} as its --atlas")
    if is_cifti:
        if options.smoothing:
            raise InputError("surfaces cannot be smoothed here; give --smoothing 0")
        signals, everywhere, tr = _read_cifti(image, atlas)
        series = Series(signals, nodes, tr, {"global_signal": everywhere})
    else:
        series = _read_nifti(path, image, atlas, nodes, tissues, masks, first, options)
    _check_coverage(np.ptp(series.signals, axis=0) > 0)
    return series


def _check_coverage(covered: np.ndarray) -> None:
    if 2 * covered.sum() < len(covered):
        raise InputError(
            f"the atlas misses it: only {covered.sum()} of {len(covered)} nodes have signal. "
            "The image must be normalised to the atlas's space"
        )


def _averaging(members: np.ndarray, nodes: int) -> sparse.csr_array:
    """(node, location) weights from each location's node, which is -1 for none."""
    inside = np.flatnonzero(members >= 0)
    sizes = np.bincount(members[inside], minlength=nodes)
    return sparse.csr_array((1 / sizes[members[inside]], (members[inside], inside)), (nodes, len(members)))


def _read_cifti(image: Any, atlas: Atlas) -> tuple[np.ndarray, np.ndarray, float | None]:
    time, places = image.header.get_axis(0), image.header.get_axis(1)
    if not isinstance(time, nibabel.cifti2.SeriesAxis) or not isinstance(
        places, nibabel.cifti2.BrainModelAxis
    ):
        raise InputError("it is not a dense time series")
    members, theirs = np.full(len(places), -1), atlas.grid
    # Files leave out different vertices, such as the medial wall's, so positions cannot be compared.
    for name, size in places.nvertices.items():
        if theirs.nvertices.get(name, size) != size:
            raise InputError(
                f"its mesh has {size:,} vertices, but the atlas's has {theirs.nvertices[name]:,}"
            )
        by_vertex, here, there = np.full(size, -1), places.name == name, theirs.name == name
        by_vertex[theirs.vertex[there]] = atlas.members[there]
        members[here] = by_vertex[places.vertex[here]]
    if places.volume_mask.any() and theirs.volume_mask.any():
        if places.volume_shape != theirs.volume_shape or not np.allclose(
            places.affine, theirs.affine, atol=1e-3
        ):
            raise InputError("its voxels lie on another grid than the atlas's")
        by_voxel = np.full(places.volume_shape, -1)
        by_voxel[tuple(theirs.voxel[theirs.volume_mask].T)] = atlas.members[theirs.volume_mask]
        members[places.volume_mask] = by_voxel[tuple(places.voxel[places.volume_mask].T)]
    weights = sparse.vstack(
        [_averaging(members, len(atlas.nodes)), _averaging(np.zeros_like(members), 1)]
    ).tocsc()
    sums = np.zeros((weights.shape[0], len(time)))
    step = max(1, 2**22 // len(time))
    for start in range(0, len(places), step):  # On disk, each location's frames lie together.
        block = np.asarray(image.dataobj[:, start : start + step].T, np.float64)
        if not np.isfinite(block).all():
            block = _without_gaps(block.T, np.isnan(block[:, 0])).T
        sums += weights[:, start : start + step] @ block
    return sums[:-1].T, sums[-1], series_step(time)


def _without_gaps(frames: np.ndarray, masked: np.ndarray) -> np.ndarray:
    """Locations that are NaN throughout, as SPM leaves those outside the brain, count as zero."""
    if np.isinf(frames).any() or (np.isnan(frames) != masked).any():
        raise InputError("it has infinite values, or values that are NaN in only some frames")
    return np.where(masked, 0, frames)


def _on_grid(
    values: np.ndarray, source: np.ndarray, shape: tuple[int, ...], affine: np.ndarray
) -> np.ndarray:
    if values.shape == shape and np.allclose(source, affine, atol=1e-4):
        return values
    from nilearn.image import resample_img
    from nilearn.image.resampling import BoundingBoxError

    try:
        return np.asarray(resample_img(nibabel.Nifti1Image(values, source), affine, shape, "nearest").dataobj)
    except BoundingBoxError:
        return np.zeros(shape, values.dtype)


@lru_cache(maxsize=4)
def _parcel_weights(atlas: Atlas, shape: tuple[int, ...], placement: bytes, fwhm: float) -> sparse.csr_array:
    """Smoothing is linear and symmetric, so smoothing the weights once equals smoothing every volume."""
    affine = np.frombuffer(placement).reshape(4, 4)
    numbered = _on_grid(atlas.members + 1, atlas.grid, shape, affine)
    if not fwhm:
        return _averaging(numbered.ravel("F") - 1, len(atlas.nodes))
    sigmas = fwhm / np.sqrt(8 * np.log(2)) / nibabel.affines.voxel_sizes(affine)
    reach, positions = (4 * sigmas + 1.5).astype(int), np.arange(prod(shape)).reshape(shape, order="F")
    values, columns = [], []
    for number, box in enumerate(ndimage.find_objects(numbered, len(atlas.nodes)), 1):
        box = tuple(
            slice(max(side.start - pad, 0), side.stop + pad)
            for side, pad in zip(box or [slice(0, 0)] * 3, reach, strict=True)
        )
        inside = numbered[box] == number
        weights = ndimage.gaussian_filter(inside / max(inside.sum(), 1), sigmas).ravel("F")
        values.append(weights[weights > 0])
        columns.append(positions[box].ravel("F")[weights > 0])
    starts = np.cumsum([0, *map(len, values)])
    return sparse.csr_array(
        (np.concatenate(values), np.concatenate(columns), starts), (len(values), prod(shape))
    )


def _mask(role: str, masks: Mapping[str, Path], image: Any, options: Options) -> np.ndarray:
    if role not in masks:
        raise InputError(
            f"its tissue signals need an fMRIPrep confound table beside it, or a {flag(role)} that exists"
        )
    source = nibabel.squeeze_image(load_image(masks[role]))
    if source.ndim != 3:
        raise InputError(f"{masks[role].name} is not a single volume")
    values = np.nan_to_num(source.get_fdata(dtype=np.float32))
    threshold = (0.5 if role == "brain_mask" else TISSUE_PROBABILITY) * values.max()
    inside = (
        _on_grid(
            ((values >= threshold) & (values > 0)).astype(np.int16),
            source.affine,
            image.shape[:3],
            image.affine,
        )
        > 0
    )
    if role == "white_mask" and options.erode_white:
        inside = ndimage.binary_erosion(inside)
    if not inside.any():
        eroded = (
            " after erosion; try --no-erode-white" if role == "white_mask" and options.erode_white else ""
        )
        raise InputError(f"{masks[role].name} covers none of its voxels{eroded}")
    return inside.ravel("F")


def _volumes(path: Path, image: Any) -> Iterator[np.ndarray]:
    """Each volume's raw values. ISA-L inflates several times faster than zlib, and lets go of the GIL."""
    proxy, voxels = image.dataobj, prod(image.shape[:3])
    size = voxels * proxy.dtype.itemsize
    batch = max(1, _READ_BYTES // size)
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        file.read(proxy.offset)
        for start in range(0, image.shape[3], batch):
            count = min(batch, image.shape[3] - start)
            content = file.read(count * size)
            if len(content) < count * size:
                raise InputError(
                    f"it is cut short: it holds fewer than the {image.shape[3]} frames that it claims"
                )
            yield from np.frombuffer(content, proxy.dtype).reshape(count, voxels)
        file.read(1)  # Reaching the end verifies the checksum.


def _read_nifti(
    path: Path,
    image: Any,
    atlas: Atlas,
    nodes: NodeSet,
    tissues: Sequence[str],
    masks: Mapping[str, Path],
    first: int,
    options: Options,
) -> Series:
    if image.ndim != 4 or image.dataobj.dtype.kind not in "iuf":
        raise InputError(f"it has shape {image.shape}, but a run is a 4D image of real numbers")
    shape, affine = image.shape[:3], image.affine.astype(np.float64)
    if not (image.header["sform_code"] or image.header["qform_code"] or shape == atlas.members.shape):
        raise InputError(
            "its header does not say where it lies in space, so the atlas cannot be placed on it"
        )
    with _building:
        parcels = _parcel_weights(atlas, shape, affine.tobytes(), options.smoothing or 0.0)
        plain = _parcel_weights(atlas, shape, affine.tobytes(), 0.0)
    _check_coverage(np.diff(plain.indptr) > 0)
    regions = {}
    for name in tissues:
        roles = _MASKS.get(name) or ["brain_mask"] * bool(options.brain_mask)
        inside = [_mask(role, masks, image, options) for role in roles] or [plain.sum(axis=0) > 0]
        regions[name] = np.any(inside, axis=0)
    noise = np.flatnonzero(regions.pop("compcor", []))
    extra = [_averaging(inside - 1, 1) for inside in regions.values()] + [plain] * bool(options.smoothing)
    weights = sparse.vstack([parcels, *extra], "csr")
    # Only the voxels that count are converted to float64.
    used = np.union1d(np.flatnonzero(np.bincount(weights.indices)), noise)
    weights, noise = weights[:, used], np.searchsorted(used, noise)
    means, noise_voxels = np.empty((image.shape[3], weights.shape[0])), np.empty((image.shape[3], len(noise)))
    for frame, volume in enumerate(_volumes(path, image)):
        voxels = volume.take(used).astype(np.float64)
        if frame == 0:
            masked = np.isnan(voxels)
        if masked.any() or not np.isfinite(voxels.sum()):
            voxels = _without_gaps(voxels, masked)
        means[frame], noise_voxels[frame] = weights @ voxels, voxels[noise]
    means = means * float(image.dataobj.slope) + float(image.dataobj.inter)
    if options.smoothing:  # A parcel with no signal of its own must not borrow its neighbours'.
        means[:, : nodes.count] *= np.ptp(means[:, -nodes.count :], axis=0) > 0
    found = dict(zip(regions, means[:, nodes.count :].T, strict=False))
    if len(noise):
        found["compcor"] = np.pad(
            _components(noise_voxels[first:], options.compcor or 0), ((first, 0), (0, 0))
        )
    centre = nibabel.affines.apply_affine(affine, np.array(shape) / 2 - 1)
    return Series(means[:, : nodes.count], nodes, _header_tr(image.header), found, centre)


def _components(voxels: np.ndarray, count: int) -> np.ndarray:
    """CompCor: the leading principal components of detrended, variance-normalised noise voxels."""
    voxels = voxels[:, np.ptp(voxels, axis=0) > 0] if len(voxels) else voxels
    if min(voxels.shape) <= count:
        raise InputError(f"its tissue masks hold too few varying voxels or frames for {count} components")
    trend = np.linalg.qr(np.vander(np.arange(len(voxels), dtype=float), 2))[0]
    voxels -= trend @ (trend.T @ voxels)
    voxels /= voxels.std(axis=0)
    return np.linalg.eigh(voxels @ voxels.T)[1][:, : -count - 1 : -1]
