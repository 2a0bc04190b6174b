import random
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, Strategy
from plugin_rig import (
    ATTACKER,
    NODES,
    BareGrid,
    Clients,
    arrays,
    assert_same,
    built_in,
    excluded,
    first_model,
    flowers_log,
    one_round,
    reasons,
    record,
    run,
    statuses,
)

from fedwarden import FedwardenError, Warden, WardenSettings


class Cautious(FedAvg):
    """A user's own: it goes half the way, changes what it decodes in place, and reads the senders."""

    def configure_train(self, server_round, arrays, config, grid):
        self.sent = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            model = arrays(reply.content[self.arrayrecord_key])
            for key, value in model.items():
                value += self.sent[key].numpy()
                value /= 2
            reply.content[self.arrayrecord_key] = record(model)
        self.senders = [reply.metadata.src_node_id for reply in replies]
        return super().aggregate_train(server_round, replies)


OPTIONS = {
    "FedAvg": {},
    "FedProx": {"proximal_mu": 0.1},
    "FedAvgM": {"server_momentum": 0.5},
    "FedAdam": {"eta": 0.05},
    "FedYogi": {},
    "FedAdagrad": {},
    "FedMedian": {},
    "FedTrimmedAvg": {},
    "MultiKrum": {"num_malicious_nodes": 1, "num_nodes_to_select": 5},
    "Bulyan": {},
    "QFedAvg": {"client_learning_rate": 1.0},
    "Cautious": {},
}


@pytest.fixture(params=OPTIONS)
def inner(request, monkeypatch):
    monkeypatch.setattr("gc.collect", int)  # QFedAvg and Bulyan collect once for each reply, which is slow.
    kind = Cautious if request.param == "Cautious" else built_in(request.param)
    return lambda **options: kind(**OPTIONS[request.param], **options)


def test_with_honest_clients_the_result_is_the_strategys_own(inner):
    keys = {"arrayrecord_key": "model", "configrecord_key": "hints", "weighted_by_key": "rows"}
    grid = BareGrid(Clients(keys=("model", "figures", "rows")))
    own, guarded = (run(strategy, grid) for strategy in (inner(**keys), Warden(inner(**keys), seed=1)))
    assert_same(arrays(guarded.arrays), arrays(own.arrays), 1e-5)  # FedAdam alone drifts to float64.
    assert guarded.evaluate_metrics_clientapp == own.evaluate_metrics_clientapp
    for key, value in own.train_metrics_clientapp[1].items():
        assert guarded.train_metrics_clientapp[1][key] == value


def test_an_attacker_is_caught_and_leaves_no_trace(inner):
    warden = Warden(inner(), seed=1)
    result = run(warden, BareGrid(Clients(ATTACKER)), 5)
    assert excluded(warden) == [ATTACKER]
    assert reasons(warden, ATTACKER) and warden.verdicts()[-1].weight == 0
    assert_same(arrays(result.arrays), arrays(run(inner(), BareGrid(nodes=NODES[:-1]), 5).arrays), 1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_model_keeps_its_dtypes(dtype):
    model = first_model(dtype) | {"steps": np.array(3), "seen": np.arange(4, dtype=np.uint8)}
    guarded = arrays(run(Warden(FedAvg(), seed=1), model=model).arrays)
    own = arrays(run(FedAvg(), model=model).arrays)
    assert [array.dtype for array in guarded.values()] == [array.dtype for array in model.values()]
    assert np.array_equal(guarded["weight"], own["weight"])
    assert guarded["steps"] == 19 and guarded["seen"].tolist() == [16, 17, 18, 19]
    warden = Warden(FedAvg(), seed=1)
    run(warden, BareGrid(Clients(ATTACKER)), model=model)
    assert excluded(warden) == [ATTACKER]


def test_the_strategy_samples_and_an_attacker_is_still_caught():
    random.seed(3)
    warden = Warden(FedAvg(fraction_train=0.5), seed=1)
    run(warden, BareGrid(Clients(ATTACKER), range(10, 22)), 14)
    assert len(warden.last_round.clients) == 6
    assert excluded(warden) == [ATTACKER]


def test_it_is_a_strategy_that_shows_the_wrapped_ones_attributes():
    warden = Warden(Cautious(fraction_evaluate=0.5))
    run(warden, rounds=1)
    assert isinstance(warden, Strategy)
    assert (warden.fraction_evaluate, warden.senders) == (0.5, list(NODES))


@pytest.mark.parametrize("loss", [0.0, -1.0, 1e30])
def test_a_false_loss_neither_stalls_nor_steers_qfedavg(loss):
    def lie(node, round, content):
        if node == ATTACKER:
            content["metrics"]["train_loss"] = loss

    fair = built_in("QFedAvg")
    model, _ = one_round(Warden(fair(1.0)), BareGrid(Clients(tamper=lie)))
    assert_same(model, one_round(fair(1.0), BareGrid(nodes=NODES[:-1]))[0], 1e-6)


class Picky(FedAvg):
    def __init__(self, complaint):
        super().__init__()
        self.complaint = complaint

    def aggregate_train(self, server_round, replies):
        if len(replies) >= 7:
            return super().aggregate_train(server_round, replies)
        if self.complaint:
            raise self.complaint
        return None, None


@pytest.mark.parametrize("complaint", [None, ValueError("needs seven")])
def test_a_strategy_that_is_left_too_few_replies_keeps_the_model(complaint):
    warden = Warden(Picky(complaint))
    one_round(warden, BareGrid())
    model, _ = one_round(warden, BareGrid(Clients(ATTACKER)), number=2)
    assert_same(model, first_model())
    assert "no model of 6 replies" in warden.last_round.notes[-1]


def test_a_fault_that_no_client_caused_is_passed_on():
    with pytest.raises(ValueError, match="needs seven"):
        one_round(Warden(Picky(ValueError("needs seven"))), BareGrid(nodes=range(10, 14)))


def test_a_reply_that_trips_the_strategy_costs_only_its_sender_the_round():
    class Reading(FedAvg):
        def aggregate_train(self, server_round, replies):
            self.steps = sum(reply.content["info"]["steps"] for reply in replies)
            return super().aggregate_train(server_round, replies)

    def inform(node, round, content):
        content["info"] = ConfigRecord({"steps": "many" if node == ATTACKER else 2})

    warden = Warden(Reading())
    model, _ = one_round(warden, BareGrid(Clients(tamper=inform)))
    assert_same(model, one_round(FedAvg(), BareGrid(nodes=NODES[:-1]))[0])
    assert warden.steps == 12 and warden.verdicts()[-1].weight == 0
    assert statuses(warden)[ATTACKER] == "refused"


def test_a_strategy_from_scratch_needs_no_sizes():
    class Mean(Strategy):
        summary = configure_evaluate = aggregate_evaluate = None
        configure_train = FedAvg().configure_train

        def aggregate_train(self, server_round, replies):
            models = [arrays(reply.content["arrays"]) for reply in replies]
            return record({key: np.mean([model[key] for model in models], 0) for key in models[0]}), None

    bare = Clients(ATTACKER, lambda node, round, content: RecordDict({"arrays": content["arrays"]}))
    model, _ = one_round(Warden(Mean()), BareGrid(bare))
    assert_same(model, one_round(Mean(), BareGrid(bare, NODES[:-1]))[0])


def test_verdicts_reach_the_metrics_the_log_and_the_callback():
    records = []
    warden = Warden(FedAvg(), seed=1, on_round=records.append)
    with flowers_log() as lines:
        metrics = run(warden, BareGrid(Clients(ATTACKER))).train_metrics_clientapp[4]
    since = warden.verdicts()[-1].excluded_since
    assert isinstance(metrics, MetricRecord)
    assert (metrics["warden/used"], metrics["warden/excluded"], metrics["warden/excluded/16"]) == (
        6,
        1,
        since,
    )
    assert sum(line.startswith("Warden: node 16 excluded:") for line in lines) == 1
    assert [one.round for one in records] == [1, 2, 3, 4]
    assert ("excluded", ATTACKER) in [(event.kind, event.node_id) for event in records[since - 1].events]


def test_a_client_can_be_excluded_and_readmitted_by_hand():
    warden = Warden(FedAvg(), seed=1)
    warden.exclude(11, "its scanner is faulty")
    run(warden, rounds=1)
    assert statuses(warden)[11] == "excluded" and "scanner" in reasons(warden, 11)
    warden.readmit(11, "mended")
    run(warden, rounds=1)
    assert statuses(warden)[11] == "used"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Warden(FedAvg), "Warden.FedAvg"),
        (lambda: Warden(FedAvg(), {"intervall": 2}), "unknown key 'intervall'"),
        (lambda: Warden(FedAvg(), WardenSettings()).aggregate_train(1, []), "configure the round first"),
        (lambda: Warden(FedAvg()).aggregate_evaluate(1, []), "configure the round first"),
        (lambda: Warden(FedAvg()).start(BareGrid(), record({})), "no array"),
        (lambda: Warden(FedAvg()).start(BareGrid(), record({"a": np.array(["text"])})), "'a' has dtype"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises(FedwardenError, match=words):
        mistake()


def test_importing_warden_imports_neither_torch_nor_wfdb():
    code = (
        "import sys; from fedwarden import Warden; print({'torch', 'wfdb', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
