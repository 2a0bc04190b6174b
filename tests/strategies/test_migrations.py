"""States that earlier releases wrote."""

from pathlib import Path

import pytest
from toy_federation import Bowl, Run, Softmax

from fedwarden import FedwardenError, Referee
from fedwarden.state_file import load_state, save_state


def opened(format):
    referee = Referee()
    referee.load_state_dict(load_state(Path(__file__).with_name(f"referee-format-{format}.zip")))
    return referee


@pytest.mark.parametrize("format", [1, 2, 3])
def test_an_old_state_is_saved_in_the_new_format_with_the_same_verdicts(format, tmp_path):
    save_state(tmp_path / "state", opened(format).state_dict())
    again = Referee()
    again.load_state_dict(load_state(tmp_path / "state"))
    assert again.verdicts() == opened(format).verdicts() != []


def test_format_1_goes_on_with_its_verdicts():
    run = Run(Softmax([100, 180, 320, 560, 1000, 400], 100), claims={2: 6400}).play(6)
    run.referee = opened(1)
    assert [verdict.estimated_size for verdict in run.referee.verdicts()] == [109, 160, 288, 956, 803, 41]
    assert [v.node_id for v in run.play(1).referee.verdicts() if v.overstated] == [2]


def test_format_2_keeps_its_votes():
    stored = load_state(Path(__file__).with_name("referee-format-2.zip"))["standings"]["4"]["votes"]
    run = Run(Bowl([100] * 5, 100, (16, 1, 12))).play(5)
    run.referee = opened(2)
    assert list(run.referee.state_dict()["standings"]["4"]["votes"]["recent"]) == stored["recent"]
    assert all(entry.suspicion is not None for entry in run.play(1).records[-1].clients)


def test_format_3_keeps_names_exclusions_findings_and_shares():
    run = Run(Softmax([100, 180, 320, 560, 300, 400, 1000], 100), claims={2: 6400}).play(8)
    run.referee = opened(3)
    verdicts = run.referee.verdicts()
    assert verdicts[0].name == "St Mary" and verdicts[1].reasons == ["Excluded by hand: contract ended"]
    assert (verdicts[2].overstated, verdicts[2].estimated_size) == (True, 327)
    assert verdicts[2].reported_share == pytest.approx(0.71588, abs=1e-5)
    assert verdicts[4].excluded_since == 3 and "ΔU is 15.5 times" in " ".join(verdicts[4].reasons)
    assert run.play(1).excluded == {1, 4} and run.rounds_of("excluded", 1) == [9]


def test_a_later_format_is_refused_by_name():
    with pytest.raises(FedwardenError, match="has format 5"):
        Referee().load_state_dict({"format": 5})
