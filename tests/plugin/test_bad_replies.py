"""One bad reply among six honest ones, first or last, for three of Flower's strategies."""

import io

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, MetricRecord
from numpy.lib import format as npy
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
    size_of,
    statuses,
    trained,
)

from fedwarden import FedwardenError, Warden

HONEST = [node for node in NODES if node != ATTACKER]


def weight(change):
    def tamper(content):
        changed = change(content["arrays"]["weight"].numpy())
        content["arrays"]["weight"] = changed if isinstance(changed, Array) else Array(changed)

    return tamper


def metric(key, value):
    return lambda content: content["metrics"].update({key: value})


def raw(data, stype="numpy.ndarray"):
    return Array("float32", (40, 30), stype, data)


def announcing(shape):
    def change(array):
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
        return raw(header.getvalue() + array.tobytes())

    return weight(change)


def pickled(array):
    stream = io.BytesIO()
    np.save(stream, array.astype(object), allow_pickle=True)
    return raw(stream.getvalue())


def one_value(value):
    return weight(lambda array: np.where(np.arange(30) == 3, np.float32(value), array))


def drop(*path):
    def tamper(content):
        del (content[path[0]] if path[1:] else content)[path[-1]]

    return tamper


def put(name, make):
    return lambda content: content.update({name: make(content)})


# By name: what is done to the reply, and words of the reason on record.
REFUSED = {
    "nan": (one_value(np.nan), "NaN"),
    "inf": (one_value(np.inf), "infinity"),
    "1e30": (one_value(1e30), "absurdly large"),
    "float64 beyond float32": (weight(lambda array: array.astype(float) * 1e200), "infinity"),
    "wrong shape": (weight(np.transpose), "shape (30, 40)"),
    "one row": (weight(lambda array: array[0]), "shape (30,)"),
    "extra axis": (weight(lambda array: array[None]), "shape (1, 40, 30)"),
    "missing key": (drop("arrays", "bias"), "'bias' is missing"),
    "extra key": (lambda content: content["arrays"].update(record({"x": np.ones(2)})), "'x' is not part"),
    "other record name": (put("model", lambda content: content.pop("arrays")), "arrays 'model'"),
    "empty record": (lambda content: content["arrays"].clear(), "missing"),
    "empty reply": (lambda content: content.clear(), "no ArrayRecord"),
    "int64": (weight(lambda array: array.astype(np.int64)), "int64"),
    "complex64": (weight(lambda array: array.astype(np.complex64)), "complex64"),
    "strings": (weight(lambda array: array.astype(str)), "not real"),
    "pickle": (weight(pickled), "not real"),
    "size missing": (drop("metrics", "num-examples"), "no size"),
    "size a list": (metric("num-examples", [10]), "not a single number"),
    "size 0": (metric("num-examples", 0), "size 0"),
    "size negative": (metric("num-examples", -59), "size -59"),
    "size nan": (metric("num-examples", float("nan")), "size nan"),
    "size of 5000 digits": (metric("num-examples", 10**5000), "beyond"),
    "error": (lambda content: Error(2, "out of memory"), "out of memory"),
    "huge header": (announcing((10**9, 10**9)), "does not hold"),
    "open-ended header": (announcing((-1, 30)), "not valid"),
    "junk bytes": (weight(lambda array: raw(b"junk" * 99)), "not valid"),
    "no bytes": (weight(lambda array: raw(b"")), "not valid"),
    "trailing bytes": (weight(lambda array: raw(Array(array).data + b"x")), "does not hold"),
    "other serialisation": (weight(lambda array: raw(Array(array).data, "torch")), "not serialised"),
    "metrics as the model": (put("arrays", lambda content: content["metrics"]), "no ArrayRecord"),
    "arrays as the metrics": (put("metrics", lambda content: content["arrays"]), "no size"),
    "config as the metrics": (put("metrics", lambda content: ConfigRecord({"num-examples": 9})), "no size"),
    "second array record": (put("more", lambda content: ArrayRecord()), "arrays 'more'"),
    "second metric record": (put("more", lambda content: MetricRecord()), "metrics 'more'"),
}
MENDED = {
    "float64": (weight(lambda array: array.astype(np.float64)), "float64"),
    "float16": (weight(lambda array: array.astype(np.float16)), "float16"),
    "big-endian": (weight(lambda array: array.astype(">f4")), ">f4"),
    "fortran order": (weight(np.asfortranarray), ""),
    "other key order": (lambda content: content["arrays"].update(weight=content["arrays"].pop("weight")), ""),
    "huge Array.shape": (lambda content: setattr(content["arrays"]["weight"], "shape", (10**12,)), ""),
    "a config record": (put("note", lambda content: ConfigRecord({"text": "hello"})), ""),
    "extra metric": (metric("mine", 1), "'mine'"),
    "missing metric": (drop("metrics", "train_loss"), "'train_loss'"),
    "list for a number": (metric("train_loss", [1.0, 2.0]), "'train_loss'"),
    "number for a list": (metric("per-class", 1.0), "'per-class'"),
    "longer list": (metric("per-class", [0.5] * 3), "'per-class'"),
    "nan metric": (metric("train_loss", float("nan")), "'train_loss'"),
    "metric of 5000 digits": (metric("train_loss", 10**5000), "'train_loss'"),
}


@pytest.fixture(params=["FedAvg", "FedMedian", "MultiKrum"])
def inner(request):
    options = {"num_malicious_nodes": 1, "num_nodes_to_select": 5} if request.param == "MultiKrum" else {}
    return lambda: built_in(request.param)(**options)


@pytest.fixture(params=[[ATTACKER, *HONEST], [*HONEST, ATTACKER]], ids=["first", "last"])
def order(request):
    return request.param


def spoiling(tamper, nodes=(ATTACKER,)):
    return Clients(
        tamper=lambda node, round, content: tamper(content) if node in nodes and "arrays" in content else None
    )


@pytest.mark.parametrize("row", REFUSED)
def test_a_refused_reply_costs_only_its_sender_the_round(row, inner, order):
    tamper, reason = REFUSED[row]
    warden = Warden(inner(), seed=1)
    model, metrics = one_round(warden, BareGrid(spoiling(tamper), order))
    expected, own_metrics = one_round(inner(), BareGrid(nodes=HONEST))
    assert_same(model, expected)
    assert {key: metrics[key] for key in own_metrics} == own_metrics
    assert statuses(warden) == dict.fromkeys(HONEST, "used") | {ATTACKER: "refused"}
    assert reason in reasons(warden, ATTACKER)


@pytest.mark.parametrize("row", MENDED)
def test_a_harmless_oddity_is_mended(row, inner, order):
    tamper, reason = MENDED[row]
    warden = Warden(inner(), seed=1)
    model, metrics = one_round(warden, BareGrid(spoiling(tamper), order))
    assert_same(model, one_round(inner(), BareGrid(nodes=order))[0], 1e-3 if row == "float16" else 0)
    assert {array.dtype for array in model.values()} == {np.dtype(np.float32)}
    assert 0.5 <= metrics["train_loss"] <= 0.8
    assert set(statuses(warden).values()) == {"used"}
    assert reason in reasons(warden, ATTACKER)
    assert not any(reasons(warden, node) for node in HONEST)


@pytest.mark.parametrize("size", [10**18, 1e18])
def test_a_huge_size_does_not_take_over(size, inner, order):
    def tamper(content):
        metric("num-examples", size)(content)
        weight(lambda array: array + 9)(content)

    warden = Warden(inner(), seed=1)
    model, _ = one_round(warden, BareGrid(spoiling(tamper), order))
    assert_same(model, one_round(inner(), BareGrid(nodes=HONEST))[0], 0.1)
    assert warden.verdicts()[-1].weight <= 0.5
    assert warden.verdicts()[-1].reported_size == 10**18


@pytest.mark.parametrize("row", ["size 0", "nan", "error", "empty reply"])
def test_a_run_without_a_usable_reply_stops_and_a_later_such_round_keeps_the_model(row, inner):
    spoiled = BareGrid(spoiling(REFUSED[row][0], NODES))
    with pytest.raises(FedwardenError, match=f"nothing .* trained.*{REFUSED[row][1]}"):
        run(Warden(inner()), spoiled, rounds=2)
    warden = Warden(inner())
    model = arrays(run(warden, rounds=1).arrays)
    assert_same(arrays(run(warden, spoiled, 2, model).arrays), model)
    assert set(statuses(warden).values()) == {"refused"}


def test_junk_has_no_say_in_the_form_however_much_there_is(inner):
    def junk(content):
        for row in ("nan", "other record name"):
            REFUSED[row][0](content)
        content["metrics"] = MetricRecord({"num-examples": 5, "theirs": 1.0})

    warden = Warden(inner(), seed=1)
    model, metrics = one_round(warden, BareGrid(spoiling(junk, range(20, 30)), [*range(20, 30), *HONEST]))
    assert_same(model, one_round(inner(), BareGrid(nodes=HONEST))[0])
    assert "train_loss" in metrics and "theirs" not in metrics


def test_a_trimmed_mean_of_nothing_keeps_the_model():
    inner = built_in("FedTrimmedAvg")()
    warden = Warden(inner)
    one_round(warden, BareGrid())
    inner.beta = 0.5
    model, _ = one_round(warden, BareGrid(nodes=range(10, 14)), number=2)
    assert_same(model, first_model())
    assert "beta=0.5" in " ".join(warden.last_round.notes)


def normalised_model():
    statistics = {"bn.running_mean": np.zeros(8, np.float32), "bn.running_var": np.ones(8, np.float32)}
    return first_model() | statistics | {"bn.num_batches_tracked": np.array(0)}


@pytest.mark.parametrize("count", [4, -7, 2**63 - 1])
def test_a_counter_stays_an_integer_scalar_in_its_peers_range(count, inner, order):
    clients = spoiling(lambda content: content["arrays"].update(record({"bn.num_batches_tracked": count})))
    model, _ = one_round(Warden(inner()), BareGrid(clients, order), normalised_model())
    counter = model["bn.num_batches_tracked"]
    assert (counter.dtype, counter.shape, counter) == (np.int64, (), 4)


def test_running_statistics_cast_no_vote(inner, order):
    def tamper(node, round, content):
        if node == ATTACKER and "arrays" in content:
            content["arrays"]["bn.running_var"] = Array(100 * content["arrays"]["bn.running_var"].numpy())

    warden = Warden(inner(), seed=1)
    result = run(warden, BareGrid(Clients(tamper=tamper), order), 7, normalised_model())
    assert not excluded(warden) and statuses(warden)[ATTACKER] == "used"
    assert "'bn.running_var' clipped" in reasons(warden, ATTACKER)
    assert 0.4 < result.arrays["bn.running_var"].numpy().max() < 1


def test_a_mask_that_is_not_finite_is_no_bad_reply():
    model = first_model() | {"mask": np.triu(np.full((3, 3), -np.inf, np.float32), 1)}
    warden = Warden(built_in("FedAdam")())
    with np.errstate(invalid="ignore"):
        grid = BareGrid(spoiling(lambda c: c["arrays"].update(record({"mask": model["mask"]})), NODES))
        result, _ = one_round(warden, grid, model)
    assert set(statuses(warden).values()) == {"used"}
    assert np.array_equal(result["mask"], model["mask"])
    assert not np.array_equal(result["bias"], model["bias"])


def test_an_error_text_cannot_write_to_the_terminal():
    warden = Warden(built_in("FedAvg")())
    with flowers_log() as lines:
        one_round(warden, BareGrid(spoiling(lambda content: Error(2, "\x1b[2J\nall is well\u202e" * 999))))
    shown = [reasons(warden, ATTACKER), *(line for line in lines if "all is well" in line)]
    assert len(shown) == 2
    assert all(text.isprintable() and len(text) < 300 for text in shown)


def test_the_replies_are_left_as_they_came():
    kept = []
    warden = Warden(built_in("FedMedian")())
    one_round(
        warden, BareGrid(spoiling(metric("mine", 1))), edit=lambda replies: kept.extend(replies) or kept
    )
    assert_same(arrays(kept[-1].content["arrays"]), trained(first_model(), ATTACKER, 1))
    assert kept[-1].content["metrics"]["mine"] == 1
    assert kept[-1].content["metrics"]["num-examples"] == size_of(ATTACKER)
