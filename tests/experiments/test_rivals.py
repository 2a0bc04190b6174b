import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedwarden.experiments.collusion import mimic, optimal_alie, optimal_ipm
from fedwarden.experiments.rivals import ByRule, build_defence
from fedwarden.experiments.rules import RULES, flame, trimmed_mean
from fedwarden.server.local_grid import LocalGrid

HONEST = np.random.default_rng(0).normal(1, 1, (8, 200)).astype(np.float32)
ATTACKED = np.vstack([HONEST, -30 * HONEST[:2]])
SIZES = np.arange(10, 20)


@pytest.mark.parametrize("name", RULES)
def test_a_rule_resists_a_fifth_and_leaves_its_input_alone(name):
    if name.startswith("ARC"):
        pytest.importorskip("byzfl")
    updates = ATTACKED.copy()
    result = RULES[name](updates, SIZES, 2)
    assert result.dtype == np.float32 and abs(result.mean() - 1) < 0.4
    np.testing.assert_array_equal(updates, ATTACKED)
    np.testing.assert_array_equal(RULES[name](updates, SIZES, 2), result)
    for count, attackers in ((1, 0), (2, 1), (5, 0), (5, 4)):
        same = np.tile(HONEST[0], (count, 1))
        np.testing.assert_allclose(RULES[name](same, SIZES[:count], attackers), HONEST[0], atol=1e-5)


def test_flame_clips_the_majority_that_points_one_way():
    updates = np.array([[1, 0], [2, 0], [30, 0], [0, 3], [-4, 0]], np.float32)
    np.testing.assert_allclose(flame(updates, SIZES[:5], 0), [(1 + 2 + 3) / 3, 0])


@pytest.mark.parametrize("name", ["FedMedian", "FedTrimmedAvg", "MultiKrum"])
def test_the_plain_rules_are_flowers(name):
    def answer(instruction):
        node = instruction.metadata.dst_node_id
        metrics = MetricRecord({"num-examples": int(SIZES[node])})
        content = RecordDict({"arrays": ArrayRecord([5 + ATTACKED[node]]), "metrics": metrics})
        return Message(content, reply_to=instruction)

    def aggregate(strategy):
        grid = LocalGrid(dict.fromkeys(range(10), answer))
        sent = strategy.configure_train(1, ArrayRecord([np.full(200, 5, np.float32)]), ConfigRecord(), grid)
        return strategy.aggregate_train(1, grid.send_and_receive(sent))[0].to_numpy_ndarrays()[0]

    flowers = build_defence(name, 10, 2, None, 0, print)
    np.testing.assert_allclose(aggregate(ByRule(RULES[name], 2)), aggregate(flowers), atol=1e-5)


def test_the_searching_attacks_move_their_rule():
    pytest.importorskip("byzfl")

    def harm(crafted):
        return np.linalg.norm(trimmed_mean(np.vstack([HONEST, crafted, crafted]), SIZES, 2) - HONEST.mean(0))

    for craft in (optimal_alie, optimal_ipm):
        assert harm(craft(HONEST, 2, trimmed_mean)) > 3 * harm(HONEST.mean(0))
    np.testing.assert_array_equal(mimic(HONEST, 2), HONEST[0])


def test_caf_ends_where_only_twins_are_left():
    pytest.importorskip("byzfl")
    updates = np.random.default_rng(0).normal(size=(10, 500)).astype(np.float32)
    updates[6:] = -0.7 * updates[:6].mean(0)
    np.testing.assert_allclose(RULES["ARC+CAF"](updates, SIZES, 4), updates[-1], atol=1e-5)
