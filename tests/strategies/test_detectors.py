import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier

from fedwarden import FedwardenError, Referee, Updates, WardenSettings
from fedwarden.experiments.fitting.trees import as_text_form, write_fitted
from fedwarden.strategies.detectors.geometry import agreement, median, unit
from fedwarden.strategies.detectors.memory import recall, retain
from fedwarden.strategies.detectors.registry import DETECTORS, names
from fedwarden.strategies.detectors.trees import Trees
from fedwarden.strategies.judgement.odds import FITTED
from fedwarden.strategies.judgement.panel import Panel

NETWORKS = {
    "convolutions": [(8, 3, 3, 3), (8,), (16, 8, 3, 3), (16,), (10, 64), (10,)],
    "dense": [(24, 64), (24,), (10, 24), (10,)],
    "no biases": [(24, 64), (10, 24)],
    "linear": [(6, 20)],
}


def readings(shapes, arrange):
    rng = np.random.default_rng(0)
    base, *models = (
        {str(place): arrange(rng.normal(size=shape).astype(np.float32)) for place, shape in enumerate(shapes)}
        for _ in range(6)
    )
    updates = Updates(1, range(5), np.ones(5), np.ones(5, bool), base, models, seed=0)
    evidence = Panel(WardenSettings(), (), has_server_data=False).hear(updates)[1].evidence[2]
    return {f"{name}.{key}": value for name, one in evidence.items() for key, value in one.readings.items()}


def as_keras(array):
    return np.ascontiguousarray(array.transpose(*range(2, array.ndim), 1, 0)) if array.ndim > 1 else array


@pytest.mark.parametrize("network", NETWORKS)
def test_readings_are_the_same_in_keras_layout(network):
    torch, keras = (readings(NETWORKS[network], arrange) for arrange in (np.asarray, as_keras))
    del torch["tilt.solitude"], keras["tilt.solitude"]  # It samples coordinates by their place.
    assert keras == pytest.approx(torch, abs=1e-3, nan_ok=True)


def test_readings_are_scale_free():
    plain, scaled = (readings(NETWORKS["dense"], lambda array, by=by: by * array) for by in (1, 1024))
    assert scaled == pytest.approx(plain, abs=1e-3, nan_ok=True)


def test_the_shipped_fit_reads_what_the_registered_detectors_give_and_says_where_it_came_from():
    fitted = json.loads(FITTED.read_bytes())
    assert fitted["readings"] == list(readings(NETWORKS["dense"], np.asarray))
    assert {name.partition(".")[0] for name in fitted["readings"]} == {*names("centre"), *names("companion")}
    assert fitted["provenance"]["command"].startswith("fedwarden bench fit")
    assert not [one for one in fitted["provenance"]["problems"] if "cifar" in one or "transformer" in one]


def test_trees_as_text_give_the_fitted_odds_and_name_their_cause(tmp_path):
    x = np.random.default_rng(0).integers(20, size=(2000, 3)).astype(float)
    x[::7, 1] = np.nan
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(
        x, (x[:, 0] > 15) | np.isnan(x[:, 1])
    )
    write_fitted(tmp_path / "fitted.json", as_text_form(model, ["a", "b", "c"]))
    trees = Trees(json.loads((tmp_path / "fitted.json").read_bytes()))
    inputs = x[:, ["abc".index(name) for name in trees.inputs]]
    np.testing.assert_allclose(trees(inputs), model.decision_function(x), atol=0.01)
    assert trees.inputs[trees.causes(np.array([[19.0, 3, 3]])).argmax()] == "a"
    assert trees.inputs[trees.causes(np.array([[3, np.nan, 3]])).argmax()] == "b"


@given(seed=st.integers(0, 999), count=st.integers(3, 9))
def test_agreement_and_median_meet_their_definitions(seed, count):
    rng = np.random.default_rng(seed)
    rows, peers = unit(rng.normal(size=(count, 12))), np.arange(count) != seed % 12
    wanted = [row @ unit(rows[peers & (np.arange(count) != at)].sum(0)) for at, row in enumerate(rows)]
    np.testing.assert_allclose(agreement(rows, peers), wanted, atol=1e-9)
    rows[1:][rng.random((count - 1, 12)) < 0.3] = np.nan
    np.testing.assert_allclose(median(rows), np.nanmedian(rows, 0))


def test_memory_forgets_the_longest_absent_first():
    memory, rows = {}, np.ones((2, 1 << 17))
    for passing in range(1, 20):
        retain(memory, [0, passing], rows)
    assert len(memory) == 8
    assert recall(memory, [0, 1], rows)[1].tolist() == [True, False]


@pytest.mark.parametrize("name", names("companion"))
def test_each_companion_can_be_switched_off(name):
    rng = np.random.default_rng(0)
    sent = {"w": rng.normal(size=(6, 20))}
    replies = {client: ({"w": rng.normal(size=(6, 20))}, 10) for client in range(4)}
    for without in ([], [name]):
        referee = Referee(WardenSettings(without=without))
        entry = [referee.judge(round, sent, replies) for round in (1, 2)][-1].record.clients[0]
        assert (name in entry.scores) == (not without) and entry.suspicion is not None


def test_settings_that_name_a_part_of_an_earlier_release_still_open():
    assert WardenSettings(without=["repair", "echo", "surge"]).without == ("echo",)
    with pytest.raises(FedwardenError, match="choose from opposition"):
        WardenSettings.checked({"without": ["ecco"]}, "here")
    with pytest.raises(FedwardenError, match="choose from foolsgold"):
        WardenSettings.checked({"baselines": {"krum": "observe"}}, "here")


def test_an_own_detector_cannot_take_a_registered_name():
    with pytest.raises(FedwardenError, match="already a detector named 'foolsgold'"):
        Referee(detectors=[type("Own", (), {"name": next(iter(DETECTORS))})()])
