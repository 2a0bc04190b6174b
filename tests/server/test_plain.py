"""The strategy as the server holds it, with no defence, under Warden, and while Warden only observes."""

import numpy as np
import pytest
from plugin_rig import ATTACKER, NODES, Clients, assert_same, first_model, one_round, record

from fedwarden import FedwardenError, WardenSettings
from fedwarden.server.defence import build_defence
from fedwarden.server.local_grid import LocalGrid
from fedwarden.settings import RunSettings
from fedwarden.training_settings import TrainingSettings

LEARNED = {"bn.running_var": np.full(4, 0.001, np.float32), "fake_quant.max_val": np.array(3, np.float32)}
DEFENCES = [{"defence": "none"}, {}, {"warden": WardenSettings(mode="observe")}]


def federate(clients, rounds=3, **settings):
    defence = build_defence(RunSettings(**settings), TrainingSettings(), 1, None)
    starts = {"bn.running_var": np.ones(4, np.float32), "fake_quant.max_val": np.array(-np.inf, np.float32)}
    model = first_model() | starts
    for number in range(1, rounds + 1):
        with np.errstate(invalid="ignore"):
            model, _ = one_round(defence, LocalGrid(dict.fromkeys(NODES, clients)), model, number)
    return model, defence


def learning(spoiled=()):
    def tamper(node, round, content):
        content["arrays"].update(record(LEARNED | ({"bias": np.full(30, np.nan)} if node in spoiled else {})))

    return tamper


@pytest.mark.parametrize("defence", DEFENCES)
@pytest.mark.parametrize("strategy", ["fedavgm", "fedadam"])
def test_a_servers_optimiser_does_not_touch_statistics(strategy, defence):
    model, _ = federate(Clients(tamper=learning()), strategy=strategy, **defence)
    assert_same({key: model[key] for key in LEARNED}, LEARNED, 1e-6)


def test_observing_gives_the_verdicts_and_the_undefended_model():
    clients = Clients(ATTACKER, learning(spoiled=[10]))
    (observed, warden), (undefended, _) = (federate(clients, 5, **DEFENCES[place]) for place in (2, 0))
    assert_same(observed, undefended)
    assert [verdict.node_id for verdict in warden.verdicts() if verdict.excluded] == [ATTACKER]


@pytest.mark.parametrize("defence", DEFENCES)
def test_a_first_round_without_a_usable_reply_stops_the_run(defence):
    with pytest.raises(FedwardenError, match="NaN"):
        federate(Clients(tamper=learning(spoiled=NODES)), **defence)
