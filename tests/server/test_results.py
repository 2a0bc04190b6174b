"""A hospital's end of the hand-out."""

import pytest
from flwr.app import Context, RecordDict
from run_kit import TASK, files, local_grid, serve

from fedwarden.client.results import Results
from fedwarden.credentials import throwaway
from fedwarden.errors import FedwardenError
from fedwarden.server.statements import hand_out
from fedwarden.verification import verified

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def deliver(tmp_path):
    """Run one round in `run`, then hand out to h0 and to h1, which is away. Gives h0's end."""
    federation = throwaway(tmp_path, ["h0", "h1"])
    context = Context(1, 10, {"task": TASK, "data": str(tmp_path / "data0")}, RecordDict(), {})

    def deliver(run, credentials=tmp_path / "h0", meanwhile=lambda: None, **config):
        grid, results = local_grid(tmp_path), Results(credentials, tmp_path / "out")
        serve(grid, tmp_path / run, rounds=1, federation=federation, **config)
        meanwhile()
        grid.nodes = {10: lambda message: results.receive(message, context)}
        assert hand_out(grid, tmp_path / run, {10: "h0", 11: "h1"}, wait=0, deadline=1) == ["h1"]
        return results

    return deliver


def test_a_second_runs_results_do_not_destroy_the_first(deliver, tmp_path):
    deliver("first").require()
    first = files(tmp_path / "out")
    deliver("second", seed=1).require()
    assert files(tmp_path / "out/superseded/1") == first
    assert verified(tmp_path / "out") != verified(tmp_path / "out/superseded/1")


def test_a_statement_or_model_that_is_not_its_own_is_refused(deliver, tmp_path):
    with pytest.raises(FedwardenError, match="not this federation's for this hospital"):
        deliver("first", credentials=tmp_path / "h1")
    other = (tmp_path / "first/model.pt").read_bytes()
    with pytest.raises(FedwardenError, match="not the one that its statement names"):
        deliver("second", seed=1, meanwhile=lambda: (tmp_path / "second/model.pt").write_bytes(other))
    assert not files(tmp_path / "out")
    with pytest.raises(FedwardenError, match="is a server's folder"):
        Results(tmp_path / "h0", tmp_path / "first")
    with pytest.raises(FedwardenError, match="the server sent none"):
        Results(tmp_path / "h0", tmp_path / "out").require()
