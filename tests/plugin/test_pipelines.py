"""The one rule: with honest clients Warden gives the wrapped strategy's own result, or stops in round 1."""

import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord
from flwr.serverapp.strategy import FedAvg
from pipeline_rig import APIS, Pipeline, mean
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
    one_round,
    reasons,
    record,
    run,
    statuses,
    trained,
)

from fedwarden import FedwardenError, Warden, WardenSettings

KINDS = (
    "whole",
    "some layers",
    "deltas",
    "added arrays",
    "second record",
    "groups",
    "empty start",
    "reshaped",
)


def random_pipeline(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    api = "message" if kind == "second record" else APIS[seed // len(KINDS) % 2]
    named = api == "message" and rng.random() < 0.7
    shapes = [
        (24, 16),
        *(tuple(rng.integers(0, 9, rng.integers(4)).tolist()) for _ in range(rng.integers(1, 6))),
    ]
    dtypes = [np.float32, *rng.choice([np.float16, np.float32, np.float64, np.int64], len(shapes) - 1)]
    keys = [f"layer{place}.w" if named else str(place) for place in range(len(shapes))]
    first = {
        key: np.asarray(rng.normal(size=s)).astype(d) for key, s, d in zip(keys, shapes, dtypes, strict=True)
    }
    kept = keys[:1] + [key for key in keys[1:] if kind != "some layers" or rng.random() < 0.5]
    nodes = range(10, 10 + rng.integers(1, 9))
    sizes = {node: rng.uniform(1, 1.4) * 10.0 ** (seed % 7 - 3) for node in nodes}
    asked = {number: [node for node in nodes if rng.random() < 0.8] or [10] for number in range(1, 4)}

    def step(node, number, sent):
        start = sent["arrays"] or first
        new = trained(start, node, number)
        if kind == "deltas":
            new = {key: np.asarray(new[key] - start[key]) for key in new}
        side = trained({"c": np.ones(30, np.float32)}, node, number)["c"]
        extra = {str(len(keys)): side} if kind == "added arrays" else {}
        extra |= {keys[-1]: side[: 20 + number]} if kind == "reshaped" else {}
        more = {"control": {"c": side}} if kind == "second record" else {}
        return {"arrays": {key: new[key] for key in kept} | extra, **more}, sizes[node]

    def combine(state, replies):
        for group in {node % 2 * (kind == "groups") for node in replies}:
            own = [reply for node, reply in replies.items() if node % 2 * (kind == "groups") == group]
            new, old = dict(zip(kept, mean(own).values(), strict=False)), state.get(group, first)
            new = {key: new[key] + (old[key] if kind == "deltas" else 0) for key in new}
            state[group] = old | {key: np.asarray(new[key]).astype(old[key].dtype) for key in new}
        state["rest"] = mean(list(replies.values()), "control" if kind == "second record" else "arrays")

    def send(state, node):
        return {"arrays": state.get(node % 2 * (kind == "groups"), {} if kind == "empty start" else first)}

    return Pipeline(api, nodes, send, step, combine, asked.get)


@pytest.mark.parametrize("seed", range(96))
def test_a_random_pipeline_gives_the_strategys_own_result(seed):
    pipeline = random_pipeline(seed)
    own, (guarded, records) = pipeline.alone(3), pipeline.guarded(3)
    entries = [entry for one in records for entry in one.clients]
    assert {entry.status for entry in entries} == {"used"}
    bounded = any(entry.reason or entry.clipped_to < 1 for entry in entries)
    for one in records:
        total = sum(entry.reported_size for entry in one.clients)
        assert sum(entry.weight for entry in one.clients) == pytest.approx(1)
        bounded |= any(entry.weight != pytest.approx(entry.reported_size / total) for entry in one.clients)
    assert own.keys() == guarded.keys()
    for name in own:
        assert_same(guarded[name], own[name], 0.1 if bounded else 0)


@pytest.mark.parametrize("seed", range(16))
def test_in_each_kind_of_pipeline_no_array_gets_past_unguarded(seed):
    pipeline = random_pipeline(seed)
    honest = pipeline.step
    pipeline.nodes, pipeline.asked = range(10, 17), lambda number: range(10, 17)

    def step(node, number, sent):
        records, _ = honest(10, number, sent)
        rng = np.random.default_rng([node, number])
        for held in records.values():
            for key, array in held.items():
                spread = 0 if array.dtype.kind != "f" else 300 if node == ATTACKER and attacks(key) else 0.01
                held[key] = np.asarray(array + rng.normal(0, spread, array.shape)).astype(array.dtype)
        return records, 10

    pipeline.step, attacks = step, lambda key: False
    own = pipeline.alone(2)
    for target in {key for held in step(10, 1, pipeline.send({}, 10))[0].values() for key in held}:
        attacks = target.__eq__
        guarded, _ = pipeline.guarded(2)
        for name in own:
            assert_same(guarded[name], own[name], 0.3)


class ByKey(FedAvg):
    """Averages each array over the replies that have it, with the keys of the first."""

    def aggregate_train(self, server_round, replies):
        models = [arrays(reply.content["arrays"]) for reply in replies]
        keys = models[0] if self.first_only else {key: None for model in models for key in model}
        return record({key: np.mean([m[key] for m in models if key in m], 0) for key in keys}), None

    first_only = False


def changing(nodes, change, attacker=None):
    def tamper(node, round, content):
        if node in nodes and "arrays" in content:
            change(content["arrays"])

    return BareGrid(Clients(attacker, tamper), NODES[::-1])


@pytest.mark.parametrize("inner", [FedAvg, ByKey])
@pytest.mark.parametrize(
    "change", [lambda held: held.pop("weight"), lambda held: held.update(record({"x": 1.0}))]
)
def test_a_lone_client_gains_nothing_by_leaving_out_or_adding(inner, change):
    warden = Warden(inner())
    model, _ = one_round(warden, changing([ATTACKER], change))
    assert statuses(warden)[ATTACKER] == "refused"
    assert_same(model, one_round(inner(), BareGrid(nodes=NODES[-2::-1]))[0])


def test_a_group_may_leave_out_a_layer_but_neither_hides_an_attacker_nor_loses_the_layer():
    grid = changing([14, 15], lambda held: held.pop("bias"))
    assert_same(one_round(Warden(ByKey()), grid)[0], one_round(ByKey(), grid)[0])
    warden = Warden(ByKey(), seed=1)
    run(warden, changing([14, 15], lambda held: held.pop("weight"), ATTACKER))
    assert excluded(warden) == [ATTACKER]
    (trusting := ByKey()).first_only = True
    assert "bias" in one_round(Warden(trusting), changing([15, 16], lambda held: held.pop("bias")))[0]


def test_an_array_that_only_two_hold_is_bounded():
    warden = Warden(ByKey())
    model, _ = one_round(warden, changing([15, 16], lambda held: held.update(record({"x": np.full(4, 1e6)}))))
    assert np.linalg.norm(model["x"]) < 10 and "'x' clipped" in reasons(warden, 16)


@pytest.mark.parametrize("api", APIS)
def test_models_of_different_widths_are_judged_on_what_they_share(api):
    def send(state, node):
        return {"arrays": state.get(node % 2, first_model() | {"head": np.ones(5 + node % 2)})}

    def combine(state, replies):
        for group in (0, 1):
            state[group] = mean([reply for node, reply in replies.items() if node % 2 == group])

    def step(node, number, sent):
        return {"arrays": trained(sent["arrays"], node, number, node == attacker)}, 10

    pipeline, attacker = Pipeline(api, NODES, send, step, combine), None
    assert_same(pipeline.guarded(3)[0][1], pipeline.alone(3)[1])
    attacker = ATTACKER
    assert [entry.node_id for entry in pipeline.guarded(4)[1][-1].clients if entry.status != "used"] == [
        ATTACKER
    ]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("lengths", [lambda node: 900, lambda node: 900 + node])
def test_a_serialised_model_is_refused_in_the_first_round(api, lengths):
    def step(node, number, sent):
        assert number == 1
        return {"arrays": {"0": np.full(lengths(node), node, np.uint8)}}, 10

    with pytest.raises(FedwardenError, match="bytes or packed integers"):
        Pipeline(api, NODES, lambda state, node: {"arrays": {}}, step, pytest.fail).guarded(3)


def test_xgboost_is_refused_at_once():
    from flwr.server.strategy import FedXgbBagging

    for kind in (FedXgbBagging, built_in("FedXgbBagging"), built_in("FedXgbCyclic")):
        with pytest.raises(FedwardenError, match="XGBoost"):
            Warden(kind())


def test_momentum_leaves_no_negative_variance_and_no_infinite_range():
    model = first_model() | {"bn.running_var": np.ones(4), "fake_quant.max_val": np.array(-np.inf)}
    learned = record({"bn.running_var": np.full(4, 0.01), "fake_quant.max_val": 3.0})
    warden = Warden(built_in("FedAvgM")(server_momentum=0.9))
    with np.errstate(invalid="ignore"):
        result = arrays(run(warden, changing(NODES, lambda held: held.update(learned)), 2, model).arrays)
    assert_same({key: result[key] for key in learned}, arrays(learned), 1e-9)
    assert "'bn.running_var' and 1 more negative or not finite" in warden.last_round.notes[-1]


def test_a_sites_own_figures_reach_the_users_function_unchanged():
    def tamper(node, round, content):
        content["metrics"].update({"registry": 10 ** (node - 10), "auc": float("nan") if node == 11 else 0.5})

    def collect(contents, key):
        seen.extend(content["metrics"]["registry"] for content in contents)
        return MetricRecord()

    seen = []
    one_round(Warden(FedAvg(train_metrics_aggr_fn=collect)), BareGrid(Clients(tamper=tamper)))
    assert seen == [10**power for power in range(7)]


class Checkpointing(FedAvg):
    """Has a loop of its own, as in Flower's advanced PyTorch example."""

    def start(self, grid, initial_arrays, num_rounds=5, *, folder, evaluate_fn=None):
        self.folder = folder
        return super().start(grid, initial_arrays, num_rounds, evaluate_fn=self.keep)

    def keep(self, number, model):
        (self.folder / f"{number}.txt").touch()


def test_a_strategys_own_start_runs_guarded(tmp_path):
    warden = Warden(inner := Checkpointing(), seed=1)
    warden.fraction_evaluate = warden.min_evaluate_nodes = 0
    result = warden.start(BareGrid(Clients(ATTACKER)), record(first_model()), folder=tmp_path)
    assert len(list(tmp_path.iterdir())) == 6 and excluded(warden) == [ATTACKER]
    assert_same(arrays(result.arrays), arrays(run(FedAvg(), BareGrid(nodes=NODES[:-1]), 5).arrays), 1e-5)
    assert "aggregate_train" not in vars(inner) and not result.evaluate_metrics_clientapp


@pytest.mark.parametrize("rounds", [1, 9])
@pytest.mark.parametrize("steps", [lambda self: self, lambda self: FedAvg()])
def test_a_start_that_aggregates_by_itself_is_stopped(steps, rounds):
    class ByHand(FedAvg):
        def start(self, grid, initial_arrays, num_rounds):
            for number in range(1, num_rounds + 1):
                assert number < 3
                grid.send_and_receive(
                    steps(self).configure_train(number, initial_arrays, ConfigRecord(), grid)
                )

    with pytest.raises(FedwardenError, match="cannot guard this strategy's `start`"):
        run(Warden(ByHand()), rounds=rounds)


@pytest.mark.parametrize("name", ["FedAvg", "FedAdam", "FedMedian"])
def test_observing_gives_the_verdicts_and_the_strategys_own_run(name):
    def overstate(node, round, content):
        content["metrics"]["num-examples"] *= 50 if node == 10 else 1

    grid, warden = (
        BareGrid(Clients(ATTACKER, overstate)),
        Warden(built_in(name)(), WardenSettings(mode="observe")),
    )
    observed, own = run(warden, grid), run(built_in(name)(), grid)
    assert_same(arrays(observed.arrays), arrays(own.arrays))
    assert observed.evaluate_metrics_clientapp == own.evaluate_metrics_clientapp
    assert excluded(warden) == [ATTACKER]


def test_an_order_of_ones_own_does_not_pass_one_array_off_as_another():
    def swap(held):
        held["weight"] = held.pop("weight")

    model = first_model() | {"range": np.zeros(0), "twin": -first_model()["weight"]}
    grow = Clients(tamper=lambda node, _, content: content["arrays"].update(record({"range": np.ones(1)})))

    def answer(instruction):
        reply = grow(instruction)
        return (
            swap(reply.content["arrays"]) if instruction.metadata.dst_node_id == ATTACKER else None
        ) or reply

    assert list(one_round(Warden(FedAvg()), BareGrid(answer, NODES[::-1]), model)[0]) == list(model)


def test_a_pair_cannot_smuggle_nan_in_under_another_record_name():
    def rename(node, round, content):
        if node > 14:
            content["other"] = record(
                {key: np.nan * one for key, one in arrays(content.pop("arrays")).items()}
            )

    warden = Warden(ByKey())
    one_round(warden, BareGrid(Clients(tamper=rename)))
    assert "NaN" in reasons(warden, 15) and statuses(warden)[16] == "refused"


def test_a_pair_neither_stops_the_round_nor_keeps_arrays_from_being_judged():
    class Saving(FedAvg):
        def aggregate_train(self, server_round, replies):
            return super().aggregate_train(server_round, replies)

    warden = Warden(ByKey())
    one_round(warden, changing([15, 16], lambda held: held.clear()))
    assert [node for node, status in statuses(warden).items() if status != "used"] == [15, 16]
    warden = Warden(Saving())
    run(warden, changing([15, 16], lambda held: held.pop("weight")), 2)
    assert "'weight' is missing" in reasons(warden, 15)
    assert not any("only bounded" in note for note in warden.last_round.notes)
