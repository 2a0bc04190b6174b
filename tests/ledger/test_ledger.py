import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.records import ClientRound, RoundRecord, Verdict
from fedwarden.state_file import load_state, save_state
from fedwarden.strategies.judgement.ledger import LASTING, Ledger

PEERS = (80, 100, 120, 200)


def ledger_of(reports, peers=PEERS):
    """Client 0 sends `reports`: a size, the fields of its entry, or None for a round without it."""
    ledger = Ledger()
    for number, report in enumerate(reports, start=1):
        entries = [{"reported_size": size} for size in (None, *peers)]
        entries[0] = report if isinstance(report, dict) else {"reported_size": report}
        clients = [
            ClientRound(node_id=node, name="", **{"status": "used"} | entry)
            for node, entry in enumerate(entries)
            if entry["reported_size"]
        ]
        ledger.add(RoundRecord(round=number, clients=clients))
    return ledger


def settled(ledger, count=5, **standing):
    verdicts = [
        Verdict(node_id=0, name="", **standing),
        *(Verdict(node_id=n, name="") for n in range(1, count)),
    ]
    ledger.settle(verdicts)
    return verdicts


def first(reports, **standing):
    return settled(ledger_of(reports), **standing)[0]


def true_share(sizes):
    own = sum(filter(None, sizes))
    return own / (own + sum(PEERS) * len(sizes))


def test_one_false_report_gains_nothing_and_is_flagged():
    liar, *others = settled(ledger_of([100_000] + [100] * 11))
    assert liar.reported_share > 0.93
    assert liar.audited_share == pytest.approx(1 / 6)
    assert liar.overstated
    assert liar.reasons == ["Its report jumped to 100,000 examples, against its usual 100."]
    assert [other.audited_share for other in others] == pytest.approx([size / 600 for size in PEERS])
    assert not any(other.reasons or other.unusual for other in others)


@given(
    joins=st.integers(0, 28),
    lies=st.dictionaries(st.integers(0, 29), st.floats(1, 1e16), max_size=LASTING - 1),
)
def test_no_few_lies_gain_a_quarter_even_if_the_audit_believes_them(joins, lies):
    truth = [None] * joins + [100] * (30 - joins)
    sizes = [size and size * lies.get(number, 1) for number, size in enumerate(truth)]
    if 100 in sizes:
        reports = [{"reported_size": size, "estimated_size": size} for size in sizes]
        assert first(reports).audited_share <= 1.25 * true_share(truth)


@pytest.mark.parametrize("rounds", [1, 2, 5])
@pytest.mark.parametrize("factor", [10, 1e9])
def test_a_late_joiner_that_only_lies_is_paid_like_the_smallest_peer(rounds, factor):
    liar = first([None] * 20 + [100 * factor] * rounds)
    assert liar.audited_share == pytest.approx(true_share([None] * 20 + [80] * rounds))
    assert (liar.unusual, liar.overstated) == (True, False)


@pytest.mark.parametrize(
    "sizes",
    [
        [1000] * 2,
        [None] * 20 + [200],
        [100 * 1.03**number for number in range(40)],
        [100] * 20 + [180] * 8,
        [1000] * 20 + [300] * 10,
        [100] * 10 + [5] + [100] * 10,
    ],
    ids=["a giant", "joins late", "grows", "gets more", "loses consent", "one bad export"],
)
def test_an_honest_client_is_not_docked(sizes):
    honest = first(sizes)
    assert honest.audited_share == pytest.approx(true_share(sizes))
    assert not (honest.reasons or honest.overstated or honest.unusual)


def test_a_size_that_differs_in_every_round_is_no_jump():
    sizes = np.random.default_rng(0).lognormal(5, 0.6, 60).tolist()
    honest = first(sizes)
    assert honest.audited_share == pytest.approx(true_share(sizes), rel=0.05)
    assert not honest.overstated


def test_a_lasting_jump_is_paid_once_the_audit_confirms_it():
    sizes = [100] * 20 + [500] * 8
    assert first(sizes).audited_share == pytest.approx(true_share([100] * 28))
    audited = [{"reported_size": size, "estimated_size": 0.8 * size} for size in sizes]
    assert first(audited).audited_share == pytest.approx(true_share(sizes))


def test_a_finding_corrects_the_rounds_before_it_and_outlasts_owning_up():
    flagged = {"reported_size": 1000, "estimated_size": 90, "overstated": True}
    caught = [1000] * 10 + [flagged] * 2
    assert first(caught, overstated=True, estimated_size=90).audited_share == pytest.approx(90 / 590)
    passed = {"reported_size": 1000, "estimated_size": 900}
    owned_up = first([*caught, {"reported_size": 100, "estimated_size": 100}, passed])
    assert (owned_up.audited_share, owned_up.overstated) == (pytest.approx(1 / 6), True)
    assert first([*caught, passed]).audited_share == pytest.approx(1000 / 1500)


@pytest.mark.parametrize(
    ("standing", "paid", "forfeited"),
    [
        ({"unusual": True}, 8, 0),
        ({"excluded": True}, 0, 8),
        ({"revoked": True}, 0, 8),
        ({"decision": "fraud"}, 0, 8),
        ({"decision": "fraud", "confirmed_size": 50}, 4, 0),
        ({"excluded": True, "by_hand": True}, 8, 0),
        ({"revoked": True, "decision": "appeal"}, 10, 0),
    ],
)
def test_only_accepted_updates_earn_and_the_final_standing_decides(standing, paid, forfeited):
    rejected = [{"reported_size": 100, "status": status} for status in ("held", "excluded")]
    verdicts = settled(ledger_of([100] * 8 + rejected), **standing)
    assert verdicts[0].audited_share == pytest.approx(paid / (paid + 50))
    assert verdicts[0].forfeited_share == pytest.approx(forfeited / (forfeited + 50))
    assert sum(verdict.audited_share for verdict in verdicts) == pytest.approx(1)


def test_settling_again_changes_nothing():
    ledger = ledger_of([5000] + [100] * 9)
    verdicts = settled(ledger, estimated_size=40)
    once = [verdict.model_copy(deep=True) for verdict in verdicts]
    ledger.settle(verdicts)
    assert verdicts == once


def test_the_state_is_small_and_comes_back_whole(tmp_path):
    ledger, back = ledger_of([None] * 6 + [900, 100, 100], range(1, 1000)), Ledger()
    save_state(tmp_path / "state", ledger.state_dict())
    back.load_state_dict(load_state(tmp_path / "state"))
    assert settled(back, 1000) == settled(ledger, 1000)
    assert (tmp_path / "state").stat().st_size < 200 * 1000


def test_sums_from_an_earlier_release_keep_their_shares():
    ledger = Ledger()
    ledger.carry(0, claimed=2000, earned=1000, size=100)
    ledger.carry(1, claimed=6000, earned=6000, size=300)
    shares = [(verdict.reported_share, verdict.audited_share) for verdict in settled(ledger, 2)]
    assert shares == [(0.25, pytest.approx(1 / 7)), (0.75, pytest.approx(6 / 7))]
