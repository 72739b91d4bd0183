"""From a run's raw series to clean ones: dropping, scrubbing, filtering and regression."""

from dataclasses import dataclass

import numpy as np

from hpccpm.errors import InputError
from hpccpm.ingestion import motion as moves
from hpccpm.ingestion.layout import Series
from hpccpm.ingestion.motion import Motion
from hpccpm.ingestion.options import Options

FEWEST_FRAMES = 4
_FILTER_PADDING = 33
"""SciPy pads a fifth-order band-pass by this many frames, and needs more than that."""


@dataclass(frozen=True)
class Clean:
    signals: np.ndarray | None
    """(kept frame, node), with NaN throughout a node that has no signal. None if too few frames are left."""
    frames: np.ndarray
    """The kept frames' numbers in the file."""
    first: int
    """The first frame after those dropped."""


def first_frame(motion: Motion | None, options: Options) -> int:
    """fMRIPrep's non-steady-state frames are dropped even when no more are asked for."""
    flags = [motion.columns[name] for name in motion.starting("non_steady_state_outlier")] if motion else []
    unsteady = int(np.argmin(np.r_[np.any(flags, axis=0), False])) if flags else 0
    return max(options.drop_volumes or 0, unsteady)


def measure_motion(
    motion: Motion, first: int, centre: np.ndarray | None, options: Options
) -> dict[str, float]:
    displacements = moves.displacement(motion, options.displacement, centre)[first:]
    known = displacements[~np.isnan(displacements)]
    measures = {"mean_fd": float(known.mean())} if len(known) else {}
    if motion.parameters is not None and first < motion.frames:
        measures["max_motion"] = moves.largest_motion(motion.parameters[first:])
    return measures


def wanted_tissues(options: Options) -> list[str]:
    wanted = {"white_matter": options.tissue_signals, "csf": options.tissue_signals}
    wanted |= {"global_signal": options.global_signal, "compcor": bool(options.compcor)}
    return [name for name, is_wanted in wanted.items() if is_wanted]


def tabled_tissues(motion: Motion | None, options: Options) -> dict[str, np.ndarray]:
    """The wanted signals that a confound table holds, other than those whose mask the user gave."""
    own = {"white_matter": options.white_mask, "csf": options.csf_mask, "global_signal": options.brain_mask}
    own["compcor"] = options.white_mask and options.csf_mask
    found = {
        name: moves.tabled_compcor(motion, options.compcor or 0) if name == "compcor" else motion.column(name)
        for name in wanted_tissues(options)
        if motion and not own[name]
    }
    return {name: values for name, values in found.items() if values is not None}


def _confounds(series: Series, motion: Motion | None, first: int, options: Options) -> np.ndarray | None:
    tissues = series.tissues | tabled_tissues(motion, options)
    if options.global_signal and "global_signal" not in tissues:
        tissues["global_signal"] = np.nan_to_num(series.signals).mean(axis=1)
    if absent := [name for name in wanted_tissues(options) if name not in tissues]:
        raise InputError(
            f"no confound table beside it has {' or '.join(absent)}, and only images can supply that"
        )
    columns = [tissues[name][first:] for name in wanted_tissues(options)]
    if options.motion_terms:
        if motion is None or motion.parameters is None:
            raise InputError("--motion-terms needs six motion parameters, and its motion table has none")
        parameters = motion.parameters[first:]
        columns.append(moves.friston_24(parameters) if options.motion_terms == 24 else parameters)
    return np.column_stack(columns) if columns else None


def clean(series: Series, motion: Motion | None, flagged: np.ndarray | None, options: Options) -> Clean:
    """`flagged` marks frames that an earlier program found bad."""
    first = first_frame(motion, options)
    signals = series.signals[first:]
    gaps = np.isnan(signals)
    keep = ~gaps.all(axis=1) if flagged is None else ~gaps.all(axis=1) & ~flagged[first:]
    if options.scrub and motion:
        displacements = moves.displacement(motion, options.displacement, series.centre)[first:]
        keep &= ~moves.scrubbed(displacements, options.scrub, options.scrub_before, options.scrub_after)
    frames = first + np.flatnonzero(keep)
    if len(frames) < FEWEST_FRAMES:
        return Clean(None, frames, first)
    confounds = _confounds(series, motion, first, options)
    if confounds is not None and len(frames) < confounds.shape[1] + FEWEST_FRAMES:
        return Clean(None, frames, first)
    kept = signals if keep.all() else signals[keep]
    highest, lowest = kept.max(axis=0), kept.min(axis=0)
    # A weighted mean of constant voxels is constant only to rounding. NaN compares as false.
    alive = highest - lowest > 1e-12 * np.abs(highest)
    if alive.sum() < 2:
        raise InputError("fewer than two of its nodes have a complete signal that varies")
    runs = _runs(len(series.signals), options.concatenated_runs or 1)[first:]
    if not (options.detrend or options.high_pass or options.low_pass or confounds is not None or runs[-1]):
        return Clean(kept if alive.all() else np.where(alive, kept, np.nan), frames, first)
    result = np.full(kept.shape, np.nan)
    for run in np.unique(runs[keep]):
        within = runs == run
        regressors = None if confounds is None else confounds[within]
        part = _clean_run(signals[within][:, alive], regressors, keep[within], series.tr, options)
        result[np.ix_(within[keep], alive)] = part
    # A node that the confounds explain entirely has only rounding error left.
    result[:, result.std(axis=0) < 1e-9 * (highest - lowest)] = np.nan
    return Clean(result, frames, first)


def _runs(frames: int, runs: int) -> np.ndarray:
    if frames % runs:
        raise InputError(f"its {frames} frames are not {runs} equal runs; check --concatenated-runs")
    return np.arange(frames) // (frames // runs)


def _clean_run(
    signals: np.ndarray, confounds: np.ndarray | None, keep: np.ndarray, tr: float | None, options: Options
) -> np.ndarray:
    if confounds is not None and np.isnan(confounds[keep]).any():
        raise InputError("its confounds have missing values")
    filters = bool(options.high_pass or options.low_pass)
    if not (filters or options.detrend or confounds is not None):
        return signals[keep] - signals[keep].mean(axis=0)
    from nilearn.signal import clean

    nodes = signals.shape[1]
    both = signals if confounds is None else np.hstack([signals, confounds])
    if filters:
        both, keep = _bridge_gaps(both, keep)
        _check_filter(len(both), tr, options)
    else:
        both, keep = both[keep], keep[keep]
    # Confounds get the same filter as the signals, so that regression cannot put frequencies back.
    both = clean(
        both,
        detrend=bool(options.detrend),
        standardize=None,
        filter="butterworth" if filters else False,
        high_pass=options.high_pass or None,
        low_pass=options.low_pass or None,
        t_r=tr if filters else None,
        butterworth__copy=True,
    )[keep]
    signals = both[:, :nodes]
    if (
        confounds is not None
        and (varying := np.ptp(confounds[~np.isnan(confounds).any(axis=1)], axis=0) > 0).any()
    ):
        signals = clean(
            signals, confounds=both[:, nodes:][:, varying], detrend=False, standardize=None, filter=False
        )
    return signals - signals.mean(axis=0)


def _bridge_gaps(values: np.ndarray, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put a spline through the scrubbed frames, so that the filter cannot spread them. Ends are cut."""
    if keep.all():
        return values, keep
    from scipy.interpolate import CubicSpline

    frames = np.flatnonzero(keep)
    span = np.arange(frames[0], frames[-1] + 1)
    return CubicSpline(frames, values[keep])(span), keep[span]


def _check_filter(frames: int, tr: float | None, options: Options) -> None:
    if tr is None:
        raise InputError("filtering needs the time between frames, which it does not state; give --tr")
    if max(options.high_pass or 0, options.low_pass or 0) >= 0.5 / tr:
        raise InputError(
            f"frames {tr:g} s apart hold nothing above {0.5 / tr:.3g} Hz; lower the filter's cut-off"
        )
    if frames <= _FILTER_PADDING:
        raise InputError(f"it has {frames} frames, and filtering needs more than {_FILTER_PADDING}")
