"""Small WFDB records whose content a test knows."""

import numpy as np
import wfdb


def heartbeat(seconds, rate):
    """One smooth beat a second, in mV, the same at any rate."""
    times = np.arange(round(seconds * rate)) / rate
    return np.exp(-0.5 * ((times % 1 - 0.5) / 0.03) ** 2)


def normal_marks(seconds):
    return [(0, "+", "(N")] + [(second + 0.5, "N", "") for second in range(seconds)]


def write_marks(path, marks, rate, own_rate=False):
    times, symbols, notes = zip(*sorted(marks), strict=True)
    samples = np.rint(np.array(times) * rate).astype(int)
    labels = wfdb.Annotation(path.name, "atr", samples, list(symbols), aux_note=list(notes), fs=rate)
    wfdb.write_annotations(path.with_suffix(".atr"), labels, write_fs=own_rate)


def write_record(path, seconds=60, rate=360, *, channels=None, units="mV", storage="16", marks="normal"):
    path.parent.mkdir(parents=True, exist_ok=True)
    channels = channels or {"MLII": heartbeat(seconds, rate)}
    wfdb.write_signals(
        path,
        np.column_stack(list(channels.values())),
        fs=rate,
        kind="physical",
        formats=storage,
        channel_names=list(channels),
        units=[units] * len(channels),
    )
    if marks:
        write_marks(path, normal_marks(seconds) if marks == "normal" else marks, rate)
    return path.with_suffix(".hea")
