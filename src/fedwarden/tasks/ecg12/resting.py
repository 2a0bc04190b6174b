"""A record's twelve leads as strips."""

import re
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from fedwarden.tasks.ecg.formats import RESTING_SECONDS, Channel, read_channels
from fedwarden.tasks.ecg.inventory import Entry
from fedwarden.tasks.ecg.labels import STRIP_SECONDS
from fedwarden.tasks.ecg.leads import check_rate, millivolts_per_unit, plain_name
from fedwarden.tasks.ecg.record import resample
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
MEASURED = [0, 1, 6, 7, 8, 9, 10, 11]
"""The other four limb leads follow from I and II."""
FROM_I_AND_II = np.array([[-1, 1], [-0.5, -0.5], [1, -0.5], [-0.5, 1]], np.float32)

_SHORTEST_SECONDS = 5
_MOST_FLAT = 3
"""A small child often has only every other chest lead recorded."""


@dataclass(frozen=True)
class Resting:
    strips: np.ndarray
    """(strips, 12, samples) in mV, from the record's first two minutes. A short record is padded."""
    rate: float
    seconds: float


def read_resting(entry: Entry, rate: int) -> Resting:
    leads = _measured(read_channels(entry.path, entry.form))
    seconds = min(lead.seconds for lead in leads)
    if seconds < _SHORTEST_SECONDS:
        raise UnusableRecord(
            f"a lead is only {seconds:g} s long: "
            "export all leads for the whole ten seconds, not a printout's layout"
        )
    span, count = min(seconds, STRIP_SECONDS), max(1, int(min(seconds, RESTING_SECONDS) // STRIP_SECONDS))
    strips = np.zeros((count, len(LEADS), rate * STRIP_SECONDS), np.float32)
    gap, flat = np.zeros(count, bool), np.zeros(count, int)
    # Leads of one rate, which as a rule are all, go through the transform together.
    for _, same in groupby(zip(MEASURED, leads, strict=True), lambda pair: pair[1].rate):
        places, parts = zip(*((at, _millivolts(at, lead, count, span)) for at, lead in same), strict=True)
        values = np.stack(parts, axis=1)
        gap |= ~np.isfinite(values).all((1, 2))
        flat += (np.ptp(values, axis=2) == 0).sum(1)
        rows = np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, values.shape[2])
        resampled = np.nan_to_num(resample(rows, rate, span)).reshape(count, len(places), -1)
        strips[:, places, : resampled.shape[2]] = resampled
    strips[:, 2:6] = FROM_I_AND_II @ strips[:, :2]
    usable = ~gap & (flat <= _MOST_FLAT)
    if not usable.any():
        raise UnusableRecord(
            "it has missing samples" if gap.any() else f"more than {_MOST_FLAT} leads are flat"
        )
    return Resting(strips[usable].astype(np.float16), leads[0].rate, seconds)


def _millivolts(place: int, lead: Channel, count: int, span: float) -> np.ndarray:
    check_rate(lead.rate)
    return lead.strips(0, count, span) * millivolts_per_unit(LEADS[place], lead.units)


def _measured(channels: list[Channel]) -> list[Channel]:
    by_name: dict[str, Channel] = {}
    for channel in channels:
        name = re.sub(r"^[dl](?=i+$)|(?<=\d)ref$", "", plain_name(channel.name))
        by_name.setdefault({"d1": "i", "d2": "ii"}.get(name, re.sub(r"^c(?=[1-6]$)", "v", name)), channel)
    if missing := [LEADS[index] for index in MEASURED if LEADS[index].lower() not in by_name]:
        names = ", ".join(dict.fromkeys(str(channel.name) for channel in channels))
        raise UnusableRecord(f"no lead {', '.join(missing)} among its channels ({names})")
    return [by_name[LEADS[index].lower()] for index in MEASURED]
