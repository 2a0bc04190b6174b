"""Which channel of a record to read."""

import re
from collections.abc import Sequence

MILLIVOLTS = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "µv": 1e-3, "μv": 1e-3, "nv": 1e-6}

# Lead II, then channels that say only "ECG", then other leads from the most like II to the least.
_PREFERENCE = (
    r"ml(ii|2)", r"[dl]?ii|[dl]2",
    r"(ch|channel|record.*signal|sig|signal)?\d*",
    r"(ml|d|l)?iii|d3", r"avf", r"(mod)?v5|c[mc]5", r"(ml|d|l)?i|d1",
    *(rf"(mod)?v{n}" for n in (6, 4, 3, 2, 1)),
    r"v|mcl\d?|c[cms]\d+|av[lr]",
)  # fmt: skip
_FILLER = re.compile(r"e[ck]g|lead|[\W_]")


def choose_lead(names: Sequence[str | None]) -> int | None:
    """The index of the ECG lead most like MLII, or None if no name is that of an ECG lead."""
    plain = [_FILLER.sub("", (name or "").lower()) for name in names]
    matches = (i for pattern in _PREFERENCE for i, name in enumerate(plain) if re.fullmatch(pattern, name))
    return next(matches, None)
