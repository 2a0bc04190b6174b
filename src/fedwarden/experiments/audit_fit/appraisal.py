"""The audit's verdicts on recorded cases, counted against the truth."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fedwarden.experiments.audit_fit.cases import Series
from fedwarden.experiments.audit_fit.recording import profiles_of, record_series
from fedwarden.experiments.jobs import Result
from fedwarden.experiments.overstatement.tables import auc
from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.size_audit import SizeAudit
from fedwarden.strategies.detectors.size_audit.reader import Reader
from fedwarden.warden_settings import WardenSettings

_UNSEEN: dict[Series, tuple[int, int]] = {"any": (1_500_000, 186), "few": (1_600_000, 100)}
_METHODS = ("simple", "batch", "augment", "rescale")


def record_unseen(data: Path, out: Path, scale: float, workers: int | None) -> list[Result]:
    return record_series(data, _UNSEEN, out, scale, workers, unseen=True)


def appraise(
    recordings: Sequence[Result], settings: Callable[[Result], WardenSettings], reader: Reader | None = None
) -> dict[str, str]:
    """Figures by name. Of the clients that were never judged, only liars count, as misses."""
    counts: dict[str, list[bool]] = defaultdict(list)
    aucs = []
    for one in recordings:
        last, ever = replay(SizeAudit(settings(one), reader), one)
        honest = [client for client in last if one["kind"][client] == "honest"]
        counts["Honest ever flagged"] += [client in ever for client in honest]
        counts["Odd honest ever flagged"] += [client in ever for client in honest if one["odd"][client]]
        for client, (kind, factor) in enumerate(zip(one["kind"], one["factor"], strict=True)):
            found = last.get(client, Evidence(0))
            if kind in _METHODS and factor == 10:
                counts[f"Tenfold, {kind}: flagged at the end"].append(found.suspect)
                if found.suspect and found.estimate:
                    fair = found.estimate <= 2 * one["reported"][client] / factor
                    counts["Those flagged: estimate at most twice the truth"].append(fair)
                if honest:
                    aucs.append(auc([found.score, *(last[other].score for other in honest)], [0]))
    figures = {name: f"{sum(hits)} of {len(hits)}" for name, hits in sorted(counts.items())}
    return figures | ({"Tenfold: AUC": f"{np.mean(aucs):.2f}"} if aucs else {})


def replay(audit: SizeAudit, recording: Result) -> tuple[dict[int, Evidence], set[int]]:
    """Each client's last evidence, and those that were ever flagged."""
    state: State = {}
    last: dict[int, Evidence] = {}
    ever: set[int] = set()
    for view in recording["views"]:
        last |= audit.judge(state, profiles_of(view), dict(enumerate(recording["reported"])))
        ever |= {client for client, found in last.items() if found.suspect}
    return last, ever
