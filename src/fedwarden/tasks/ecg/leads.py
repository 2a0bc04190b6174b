"""Which channel of a record is which lead."""

import re
from collections.abc import Sequence

from fedwarden.tasks.ecg.wfdb_files import UnusableRecord

_MILLIVOLTS = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "µv": 1e-3, "μv": 1e-3, "nv": 1e-6}
_RATES_HZ = (50, 20_000)

# Lead II, then channels that say only "ECG", then other leads from the most like II to the least.
_PREFERENCE = (
    r"ml(ii|2)", r"[dl]?ii|[dl]2",
    r"(ch|chan|channel|record.*signal|sig|signal)?\d*",
    r"(ml|d|l)?iii|d3", r"avf", r"(mod)?v5|c[mc]5", r"(ml|d|l)?i|d1",
    *(rf"(mod)?v{n}" for n in (6, 4, 3, 2, 1)),
    r"v|mcl\d?|c[cms]\d+|av[lr]",
)  # fmt: skip
_FILLER = re.compile(r"[(\[](.?v|einthoven|goldberger|wilson)[)\]]|^mdc|e[ck]g|lead|[\W_]")


def plain_name(name: str | None) -> str:
    """The same for MDC_ECG_LEAD_II, ECG II (mV) and Lead II."""
    return _FILLER.sub("", (name or "").lower())


def choose_lead(names: Sequence[str | None], wanted: str | None = None) -> int:
    """The index of the channel that `wanted` names or numbers, or else of the ECG lead most like MLII."""
    listed = ", ".join(map(str, dict.fromkeys(names)))
    if wanted is not None:
        spelt = [(name or "").strip().casefold() for name in names]
        if wanted.casefold() in spelt:
            return spelt.index(wanted.casefold())
        if wanted.isdecimal() and int(wanted) < len(names):
            return int(wanted)
        raise UnusableRecord(f"no channel {wanted!r} among its channels ({listed})")
    plain = [plain_name(name) for name in names]
    for pattern in _PREFERENCE:
        for index, name in enumerate(plain):
            if re.fullmatch(pattern, name):
                return index
    raise UnusableRecord(f"no ECG lead among its channels ({listed}); if one is, name it with --channel")


def millivolts_per_unit(lead: str, units: str) -> float:
    if units.strip().lower() not in _MILLIVOLTS:
        raise UnusableRecord(f"lead {lead} is in {units!r}, not in V, mV, uV or nV")
    return _MILLIVOLTS[units.strip().lower()]


def check_rate(rate: float) -> None:
    if not _RATES_HZ[0] <= rate <= _RATES_HZ[1]:
        raise UnusableRecord(f"sampled at {rate:g} Hz, outside {_RATES_HZ[0]} to {_RATES_HZ[1]} Hz")
