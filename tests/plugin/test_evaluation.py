import pytest
from flwr.app import Error
from flwr.serverapp.strategy import FedAvg
from hypothesis import given
from hypothesis import strategies as st
from plugin_rig import ATTACKER, NODES, BareGrid, Clients, run

from fedwarden import Verdict, Warden, WardenSettings
from fedwarden.strategies.flower.metrics import doubted, evaluation_sizes
from fedwarden.strategies.flower.replies import Reply


def saying(key, values):
    return [Reply(node, {}, metrics={key: value}) for node, value in enumerate(values)]


def evaluated(strategy, grid, rounds=1):
    return run(strategy, grid, rounds).evaluate_metrics_clientapp[rounds]


def reporting(lie):
    def tamper(node, round, content):
        if node == ATTACKER and "arrays" not in content:
            return lie if isinstance(lie, Error) else content["metrics"].update(lie)

    return BareGrid(Clients(tamper=tamper))


def test_the_excluded_are_not_asked():
    asked = []
    clients = Clients(ATTACKER, lambda node, round, content: asked.append((round, node, "arrays" in content)))
    metrics = evaluated(Warden(FedAvg(), seed=1), BareGrid(clients), 5)
    assert (5, ATTACKER, True) in asked and (5, ATTACKER, False) not in asked
    assert metrics == evaluated(FedAvg(), BareGrid(nodes=NODES[:-1]))


@pytest.mark.parametrize(
    "lie",
    [
        {"loss": 1e9},
        {"loss": -0.5},
        {"loss": float("nan")},
        {"loss": [1.0]},
        {"accuracy": 1.5},
        {"accuracy": 0.0, "num-examples": 10**12},
        {"num-examples": -600},
        {"mine": 3},
        Error(2, "failed"),
    ],
    ids=str,
)
def test_one_false_report_does_not_swing_the_result(lie):
    metrics = evaluated(Warden(FedAvg()), reporting(lie))
    figures = {key: value for key, value in metrics.items() if not key.startswith("warden/plain/")}
    assert figures == pytest.approx(dict(evaluated(FedAvg(), BareGrid())), abs=0.1)


def test_an_ignored_figure_is_on_the_record():
    warden = Warden(FedAvg())
    evaluated(warden, reporting({"loss": 1e9}))
    assert "node 16 was mended: its metric 'loss'" in warden.last_round.notes[-1]
    assert warden.last_round.metrics["loss"] < 1


@pytest.mark.parametrize(
    "values",
    [
        [0.01, 0.02, 0.01, 0.9],
        [0.2, 0.3, 0.25, 1.0, 3.5, 12.0],
        [0, 0, 0, 1],
        [100, 110, 90, 5000],
        [-3.0, -2.0, 1.5],
        [[0, 40], [0, 30], [900, 0]],
        [float("inf")] * 3,
        [1.0, 500.0],
        [0.3, 0.3, 0.31, 2.0],
    ],
    ids=str,
)
def test_honest_differences_stand(values):
    assert not doubted(saying("figure", values), "figure")


@given(st.lists(st.floats(0, 50), min_size=2, max_size=12), st.floats() | st.integers())
def test_a_false_value_is_bounded_by_the_honest_ones(honest, lie):
    replies = saying("loss", [*honest, lie])
    assert replies[-1] in doubted(replies, "loss") or 0 <= lie <= 20 * max(*honest, 1)


def test_a_capped_figure_comes_with_the_plain_one():
    grid = reporting({"num-examples": 20 * 113, "accuracy": 0.1})
    metrics, plain = evaluated(Warden(FedAvg()), grid), evaluated(FedAvg(), grid)
    assert metrics["accuracy"] > plain["accuracy"] + 0.1
    assert metrics["warden/plain/accuracy"] == pytest.approx(plain["accuracy"])


def test_an_honest_high_loss_counts_as_it_is():
    grid = reporting({"loss": 6.0})
    assert evaluated(Warden(FedAvg()), grid) == evaluated(FedAvg(), grid)


def test_evaluation_sizes_are_audited_and_capped():
    verdicts = {node: Verdict(node_id=node, name="", reported_size=100) for node in range(5)}
    sizes = dict.fromkeys(range(5), 20)
    verdicts[4] = Verdict(node_id=4, name="", reported_size=300)
    assert evaluation_sizes(sizes | {4: 60}, verdicts, WardenSettings())[4] == 60
    assert evaluation_sizes(sizes | {4: 500}, verdicts, WardenSettings())[4] == 80
    verdicts[4] = Verdict(node_id=4, name="", reported_size=300, overstated=True, estimated_size=100)
    assert evaluation_sizes(sizes | {4: 60}, verdicts, WardenSettings())[4] == 20
