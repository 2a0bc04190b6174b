"""What the audit sees of one case, and the table of all that the reader is fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.experiments.audit_fit.cases import Case, Cast, Series
from fedwarden.experiments.jobs import Result, run_jobs
from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge
from fedwarden.strategies.detectors.size_audit.comparison import compare
from fedwarden.strategies.detectors.size_audit.profiles import Profiles, observe
from fedwarden.strategies.updates import Updates

Table = dict[str, np.ndarray]
"""Columns by name, with a row for each client and round: the reader's inputs, and `TRUTHS`."""
TRUTHS = ("case", "client", "view", "invented", "factor", "true_size", "kind", "odd", "weight")
"""`view` counts the rounds that could be judged, and `true_size` is what `Reader.log_size` should give."""


def record_series(
    data: Path,
    seeds: Mapping[Series, tuple[int, int]],
    out: Path,
    scale: float,
    workers: int | None,
    unseen: bool = False,
) -> list[Result]:
    """`seeds` has the first of each series, and their number at scale 1."""
    cases = [
        Case(seed=first + number, series=series, unseen=unseen)
        for series, (first, count) in seeds.items()
        for number in range(round(scale * count))
    ]
    return run_jobs(partial(record, data), cases, out / "recordings", workers)


def record(data: Path, case: Case) -> Result:
    cast, views = Cast(data, case), []
    state: State = {}

    def watch(updates: Updates) -> None:
        with suppress(CannotJudge):
            seen = vars(observe(state, updates))
            views.append(
                {name: np.round(np.multiply(values, 1), 4).tolist() for name, values in seen.items()}
            )

    cast.play(watch)
    return cast.truth() | {"views": views}


def profiles_of(view: Mapping[str, Any]) -> Profiles:
    rounds, peers, sizes, marks = (np.array(view[name]) for name in ("rounds", "peers", "sizes", "marks"))
    return Profiles(view["clients"], rounds, peers > 0, sizes, marks, bool(view["patterned"]))


def tabulate(recordings: Sequence[Result], prior: Mapping[str, Any]) -> Table:
    parts = [part for case, one in enumerate(recordings) for part in _parts(case, one, prior)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _parts(case: int, recording: Result, prior: Mapping[str, Any]) -> Iterator[Table]:
    """Each round as it was. A simple lie changes no update, so one is also invented for some rounds."""
    rng = np.random.default_rng(case)
    for number, view in enumerate(recording["views"]):
        profiles = profiles_of(view)
        truths: dict[str, Any] = {
            name: np.array(recording[name])[profiles.clients] for name in ("factor", "kind", "odd")
        }
        truths |= {"case": case, "client": profiles.clients, "view": number, "invented": False}
        truths["weight"] = (len(profiles.sizes) ** 0.5 * len(recording["views"])) ** -0.5
        yield _rows(profiles, prior, truths)
        if number % 5 == 2 and np.mean(truths["kind"] == "honest") >= 0.8:
            # The smaller of two, or nearly every such report would be the largest.
            pair = rng.choice(np.flatnonzero(truths["kind"] == "honest"), 2)
            liar = pair[profiles.sizes[pair].argmin()]
            factor = rng.choice([2, 3, 5, 10, 10, 10, 30])
            sizes = profiles.sizes + np.log(factor) * (np.arange(len(profiles.sizes)) == liar)
            truths |= {"factor": factor, "kind": "simple", "odd": False, "invented": True}
            rows = _rows(replace(profiles, sizes=sizes), prior, truths)
            yield {name: column[[liar]] for name, column in rows.items()}


def _rows(profiles: Profiles, prior: Mapping[str, Any], truths: Mapping[str, Any]) -> Table:
    (inputs, within), count = compare(profiles, prior), len(profiles.clients)
    true_size = profiles.sizes[:count] - within - np.log(truths["factor"])
    rows = {name: values.astype(np.float32) for name, values in inputs.items()}
    return rows | {name: np.resize(v, count) for name, v in {**truths, "true_size": true_size}.items()}
