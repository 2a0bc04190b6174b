import numpy as np
import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict
from run_kit import TASK, Blobs, blobs, node
from wfdb_samples import write_record

from fedwarden.client.app import app
from fedwarden.flower_internals import allow_instructions
from fedwarden.instruction import Instruction
from fedwarden.strategies.flower.replies import to_record
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.models import build_model, get_weights

MODEL = get_weights(build_model(Blobs()))


def ask(kind="train", model=MODEL, config=None, **changes):
    allow_instructions()
    asked = Instruction(**{"task": TASK, "round": 1, "rounds": 2, "seed": 0, "training": {}} | changes)
    return Message(RecordDict({"arrays": to_record(model), "config": config or asked.as_config()}), 2, kind)


@pytest.fixture
def data(tmp_path):
    return str(blobs(tmp_path, 0))


def test_a_reply_holds_the_model_and_the_size_and_does_not_betray_the_behaviour(data):
    for behaviour, size in [("honest", 300), ("sign-flip", 300), ("overstating:factor=2", 600)]:
        content = node(data=data, behaviour=behaviour)(ask()).content
        assert list(content) == ["arrays", "metrics"]
        assert dict(content["metrics"]) == {"num-examples": size}
        assert not np.array_equal(content["arrays"]["0.weight"].numpy(), MODEL["0.weight"])


def test_a_false_size_follows_the_behaviours_schedule(data):
    hospital = node(data=data, behaviour="overstating:factor=1000:stop=2")
    assert [hospital(ask(round=n)).content["metrics"]["num-examples"] for n in (1, 2)] == [300_000, 300]


def test_fedprox_keeps_the_reply_nearer_to_the_model(data):
    def distance(mu):
        message = ask()
        message.content["config"]["proximal-mu"] = mu
        reply = node(data=data)(message)
        return (
            None
            if reply.has_error()
            else np.linalg.norm(reply.content["arrays"]["0.weight"].numpy() - MODEL["0.weight"])
        )

    assert distance(100.0) < distance(0.0) / 3
    assert distance(-1.0) is distance("1") is None


def test_a_hospital_follows_the_edition_of_a_resumed_run(tmp_path):
    write_record(tmp_path / "r", seconds=300)
    hospital = node(data=str(tmp_path), task="ecg")
    for edition, size in [(1, 24), (2, 30)]:
        model = get_weights(build_model(load_task("ecg", edition)))
        assert (
            hospital(ask(model=model, task="ecg", edition=edition)).content["metrics"]["num-examples"] == size
        )
    assert "edition 3" in hospital(ask(task="ecg", edition=3)).error.reason


def test_an_evaluation_is_only_counts(data):
    content = node(data=data)(ask("evaluate")).content
    assert list(content) == ["metrics"]
    assert sum(content["metrics"]["confusion"]) == content["metrics"]["num-examples"] == 100


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"task": "this:s"}, "asks for task 'this:s', but this hospital runs"),
        ({"training": {"epochs": 11}}, "epochs = 11, but max_epochs here is 10"),
        ({"training": {"steps": 20_000}}, "max_steps"),
        ({"training": {"batch_size": 4096}}, "max_batch_size"),
        ({"config": ConfigRecord({"lr": 1})}, "holds no fedwarden instruction"),
        ({"config": ConfigRecord({"instruction": '{"behaviour": "noise"}'})}, "unknown key 'behaviour'"),
        ({"model": MODEL | {"0.bias": np.zeros(7, np.float32)}}, "'0.bias' has shape (7,)"),
        ({"model": MODEL | {"0.bias": np.full(32, np.nan, np.float32)}}, "NaN"),
    ],
)
def test_a_hospital_refuses_what_it_did_not_agree_to(data, changes, cause):
    assert cause in node(data=data)(ask(**changes)).error.reason


def test_a_hospital_takes_no_setting_from_the_run_config(data):
    from_server = {"task": "this:s", "behaviour": "overstating", "simulation.data": "/", "max-epochs": 100}
    context = Context(1, 2, {"data": data, "task": TASK, "partition-id": 0}, RecordDict(), from_server)
    assert app(ask(), context).content["metrics"]["num-examples"] == 300
    assert app(ask(training={"epochs": 11}), context).has_error()


def test_a_fault_in_the_data_is_not_told_to_the_server(tmp_path, caplog):
    reply = node(data=str(tmp_path / "jane-doe"), task="ecg-small")(ask(task="ecg-small"))
    assert "jane-doe" not in reply.error.reason
    assert "jane-doe" in caplog.text


def test_simulated_nodes_share_the_data_out_by_their_number(data):
    run_config = {"task": TASK, "simulation.data": data, "simulation.blended": 0, "simulation.overstating": 1}
    contexts = [
        Context(1, 2, {"partition-id": i, "num-partitions": 3}, RecordDict(), run_config) for i in range(3)
    ]
    assert [app(ask(), context).content["metrics"]["num-examples"] for context in contexts] == [
        100,
        100,
        1000,
    ]
