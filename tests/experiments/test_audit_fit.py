import json
from pathlib import Path

import pytest

pytest.importorskip("sklearn")

from fedwarden import WardenSettings
from fedwarden.experiments.audit_fit import fitting
from fedwarden.experiments.audit_fit.appraisal import appraise
from fedwarden.experiments.audit_fit.cases import Case, scenario_of
from fedwarden.experiments.audit_fit.recording import record
from fedwarden.experiments.federations.scenario import UNSEEN
from fedwarden.strategies.detectors.size_audit.reader import FITTED, Reader


def scenario(case):
    return scenario_of(Path(), case)[0]


@pytest.fixture(scope="module")
def recordings():
    cases = [Case(seed=seed, series="few") for seed in range(2_600_000, 2_600_200)]
    cases += [Case(seed=seed, series="many") for seed in range(2_700_000, 2_700_020)]
    quick = [case for case in cases if (scenario(case).data, scenario(case).model) in QUICK]
    return [json.loads(json.dumps(record(Path(), case))) for case in quick]


QUICK = {("points", "mlp"), ("points", "linear")}


def counts(figure):
    return tuple(map(int, figure.split(" of ")))


def test_a_case_is_recorded_alike_every_time():
    case = Case(seed=500_020)
    assert record(Path(), case) == record(Path(), case)


def test_the_fit_meets_nothing_that_is_kept_out():
    cases = [
        Case(seed=first + n, series=name)
        for name, (first, count) in fitting.SEEDS.items()
        for n in range(count)
    ]
    assert not {(one.data, one.model) for one in map(scenario, cases)} & set(UNSEEN)
    shipped = json.loads(FITTED.read_bytes())["provenance"]["first seed and federations"]
    assert shipped == {name: list(seeds) for name, seeds in fitting.SEEDS.items()}


def test_a_new_fit_survives_its_file_and_keeps_its_rate(recordings, tmp_path):
    fitting.write(tmp_path / "reader.json", fitting.fit(recordings), 1)
    reader = Reader(json.loads((tmp_path / "reader.json").read_bytes()))
    figures = appraise(recordings, lambda one: WardenSettings(), reader)
    wrong, honest = counts(figures["Honest ever flagged"])
    assert wrong <= 0.01 * honest and float(figures["Tenfold: AUC"]) > 0.95


def test_the_shipped_reader_fits_the_inputs_of_this_release(recordings):
    figures = appraise(recordings, lambda one: WardenSettings())
    wrong, honest = counts(figures["Honest ever flagged"])
    found, liars = map(
        sum, zip(*(counts(figures[name]) for name in figures if "at the end" in name), strict=True)
    )
    assert wrong <= 0.01 * honest and found > 0.6 * liars
