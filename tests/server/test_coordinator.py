import json

import pytest
import torch
from flwr.app import Message, MetricRecord, RecordDict
from run_kit import Blobs, blobs, local_grid, node, result, serve

from fedwarden.errors import FedwardenError
from fedwarden.records import ClientSummary, RunSummary
from fedwarden.run_folder import RunFolder
from fedwarden.server.defence import build_defence
from fedwarden.server.orders import give_order
from fedwarden.settings import RunSettings, StrategyName
from fedwarden.training_settings import TrainingSettings

pytestmark = pytest.mark.usefixtures("no_report")
ATTACKED = ("honest",) * 4 + ("constant:strength=10",)
SILENCE = object()


def statuses(run, name):
    return [next((c.status for c in record.clients if c.name == name), None) for record in run.rounds()]


def spy(grid, number, heard):
    """Call `heard(round, message)` before the node answers. It may give another answer, or SILENCE."""
    honest = grid.nodes[number]

    def answer(message):
        instead = heard(json.loads(message.content["config"]["instruction"])["round"], message)
        return None if instead is SILENCE else instead or honest(message)

    grid.nodes[number] = answer


def test_the_attacker_is_excluded_and_plain_torch_loads_the_model(tmp_path):
    grid, asked = local_grid(tmp_path, ATTACKED), []
    spy(grid, 14, lambda number, message: asked.append((number, message.metadata.message_type)))
    summary = serve(grid, tmp_path / "run", rounds=12).summary()
    assert [client.excluded for client in summary.clients] == [False] * 4 + [True]
    assert {client.attacker for client in summary.clients} == {None}
    assert summary.finished
    assert summary.test_error < 0.2
    assert (12, "train") in asked
    assert (12, "evaluate") not in asked
    Blobs().model().load_state_dict(torch.load(tmp_path / "run/model.pt", weights_only=True))


def test_without_a_defence_the_attack_works_and_is_still_recorded(tmp_path):
    run = serve(local_grid(tmp_path, ATTACKED), tmp_path / "run", rounds=12, defence="none")
    assert run.summary().test_error > 0.4
    assert [(client.excluded, client.weight) for client in run.summary().clients] == [(False, 0.2)] * 5
    assert statuses(run, "h4") == ["used"] * 12
    assert torch.load(tmp_path / "run/model.pt")["1.num_batches_tracked"].dtype == torch.int64


@pytest.mark.parametrize("strategy", StrategyName.__args__)
def test_every_strategy_learns(tmp_path, strategy):
    run = serve(local_grid(tmp_path), tmp_path / "run", rounds=8, strategy=strategy)
    assert run.summary().test_error < 0.25


def test_an_unknown_strategy_option_is_named_before_anything_is_stored(tmp_path):
    with pytest.raises(FedwardenError, match=r"unknown key 'momentum'; fedavgm takes .*server_momentum"):
        serve(
            local_grid(tmp_path), tmp_path / "run", strategy="fedavgm", **{"strategy_options.momentum": 0.9}
        )
    assert not (tmp_path / "run/checkpoint.zip").exists()


@pytest.mark.parametrize("steps", [0, 5])
def test_the_size_audit_is_told_when_steps_are_fixed(steps):
    warden = build_defence(RunSettings(), TrainingSettings(steps=steps), 0, None)
    assert warden.referee.settings.fixed_steps == bool(steps)


def test_the_sample_follows_the_secret_and_the_order_of_replies_does_not_matter(tmp_path):
    def samples(name, secret, backwards=False):
        grid = local_grid(tmp_path, ["honest"] * 8)
        if backwards:
            in_order = grid.send_and_receive
            grid.send_and_receive = lambda *args, **options: in_order(*args, **options)[::-1]
        run = serve(grid, tmp_path / name, secret, participation=0.5)
        return [tuple(client.name for client in record.clients) for record in run.rounds()]

    first = samples("first", 1)
    assert {len(sample) for sample in first} == {4}
    assert len(set(first)) > 1
    assert samples("again", 1, backwards=True) == first != samples("other", 2)
    assert result(tmp_path / "first") == result(tmp_path / "again")


def test_a_silent_hospital_is_absent_and_is_not_waited_for_twice(tmp_path):
    grid, asked = local_grid(tmp_path), []
    spy(grid, 11, lambda number, message: (asked.append(message) or SILENCE) if number == 2 else None)
    assert statuses(serve(grid, tmp_path / "run"), "h1") == ["used", "absent", "used", "used"]
    assert len(asked) == 1


def test_a_round_without_its_quorum_is_asked_again_and_leaves_no_trace(tmp_path):
    serve(local_grid(tmp_path), tmp_path / "unbroken", quorum=4)
    grid, silences = local_grid(tmp_path), iter([SILENCE])
    spy(grid, 11, lambda number, _: next(silences, None) if number == 2 else None)
    run = serve(grid, tmp_path / "run", quorum=4)
    assert "3 hospitals answered and 4 must (h1: 'no reply in time')" in run.rounds()[1].events[0].text
    assert result(tmp_path / "run") == result(tmp_path / "unbroken")


def test_hospitals_that_all_refuse_stop_the_run_with_their_reason(tmp_path):
    with pytest.raises(FedwardenError, match=r"round 1 missed its quorum 3 times.*max_epochs here is 10"):
        serve(local_grid(tmp_path), tmp_path / "run", **{"training.epochs": 50})


def test_the_wait_for_a_quorum_ends(tmp_path):
    with pytest.raises(FedwardenError, match="only 4 hospitals are connected, and the quorum is 5"):
        serve(local_grid(tmp_path), tmp_path / "run", hospitals=9, wait=0.2)


def test_a_missing_hospital_delays_the_start_by_one_deadline_and_may_join_later(tmp_path):
    grid = local_grid(tmp_path)
    late = node(data=str(blobs(tmp_path / "late", 9)))
    spy(grid, 10, lambda number, _: grid.nodes.update({20: late}) if number == 2 else None)
    run = serve(grid, tmp_path / "run", hospitals=5, deadline=0.2)
    assert [len(record.clients) for record in run.rounds()] == [4, 4, 5, 5]


@pytest.mark.parametrize(
    "lie", [[10**12, 0, 0, 0, 0, 0, 0, 0, 0], [0, 10**12] + [0] * 7, [-1] * 9, [0.5] * 9, 3]
)
def test_one_false_evaluation_cannot_swing_the_figures(tmp_path, lie):
    truth = serve(local_grid(tmp_path), tmp_path / "true").summary()
    grid = local_grid(tmp_path)
    false = RecordDict({"metrics": MetricRecord({"num-examples": 10**15, "confusion": lie})})
    spy(grid, 10, lambda _, m: Message(false, reply_to=m) if m.metadata.message_type == "evaluate" else None)
    told = serve(grid, tmp_path / "run").summary()
    assert told.test_error == pytest.approx(truth.test_error, abs=0.03)
    assert told.macro_f1 == pytest.approx(truth.macro_f1, abs=0.03)
    assert sum(map(sum, told.confusion)) <= 600


@pytest.mark.parametrize("has_data", [True, False])
def test_quality_inference_scores_with_server_data_and_says_so_without(tmp_path, has_data):
    data = str(blobs(tmp_path / "own", 99)) if has_data else ""
    config = {"eval-data": data, "participation": 0.5, "warden.baselines.quality-inference": "observe"}
    last = serve(local_grid(tmp_path, ["honest"] * 8), tmp_path / "run", rounds=6, **config).rounds()[-1]
    assert ("quality-inference" in last.clients[0].scores) == has_data
    assert any("needs labelled data on the server" in note for note in last.notes) != has_data


def test_the_coordinator_excludes_and_readmits_by_hand_while_the_server_runs(tmp_path):
    grid, out = local_grid(tmp_path), tmp_path / "run"
    orders = {2: ("exclude", "h1", "audit pending"), 4: ("readmit", "h1", "audit passed")}

    def order(number, message):
        if message.metadata.message_type == "train" and number in orders:
            give_order(out, *orders[number])
            with pytest.raises(FedwardenError, match=r"'h9' is not one hospital .* h0, h1, h2, h3"):
                give_order(out, "exclude", "h9", "a typo")

    spy(grid, 10, order)
    run = serve(grid, out, rounds=5)
    assert statuses(run, "h1") == ["used", "excluded", "excluded", "used", "used"]
    events = [
        (record.round, event) for record in run.rounds() for event in record.events if event.node_id == 11
    ]
    assert [(number, event.kind) for number, event in events] == [(2, "excluded"), (4, "readmitted")]
    assert "audit pending" in events[0][1].text
    with pytest.raises(FedwardenError, match="has finished"):
        give_order(out, "exclude", "h1", "too late")


def test_an_order_that_no_server_would_read_is_refused(tmp_path):
    plug_in_run = RunSummary(rounds=1, clients=[ClientSummary(node_id=7, name="h1")])
    RunFolder(tmp_path).write_summary(plug_in_run)
    with pytest.raises(FedwardenError, match=r"call `strategy\.exclude`"):
        give_order(tmp_path, "exclude", "h1", "audit pending")


def test_a_peers_words_stay_text_on_the_screen(tmp_path, capsys):
    grid = local_grid(tmp_path)
    grid._names[10] = "[bold]\x1b[2Jevil[/x]"
    serve(grid, tmp_path / "run", rounds=1)
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert shown.count("[bold] [2Jevil[/x]") >= 3
