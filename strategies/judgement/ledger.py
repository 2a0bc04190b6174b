"""The reward ledger. Each accepted update earns its reported size, up to the client's ceiling.

Ceilings are worked out when the ledger is settled, so a later finding corrects every earlier round.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from fedwarden.records import ClientRound, RoundRecord, Verdict
from fedwarden.state_file import State

LASTING = 6
"""A size counts once it has been reported in this many rounds."""
_DRIFT, _JUMP, _SPIKE, _TOWERING = 1.2, 2, 3, 15
_CONFIRMED = 0.6  # Of the audit's estimate over the report.
_FLAGGED_BEFORE = "The size audit flagged its earlier reports, so its lowest one is paid."


@dataclass(slots=True)
class _Account:
    replies: float = 0
    accepted: float = 0
    flags: float = 0
    lowest: float = math.inf
    last: float = 0
    steady: float = 0  # How many reports were near the lowest.
    support: float = 0  # The audit's latest estimate over one of the highest reports.
    flagged_at: float = 0  # The report that the audit flagged, until it passes. Infinite once withdrawn.
    rest: float = 0  # The sum of the reports that are not among the highest.
    highest: tuple[float, ...] = ()

    def add(self, size: float, entry: ClientRound) -> None:
        self.steady = self.steady * (_DRIFT * size >= self.lowest) + (size <= _DRIFT * self.lowest)
        if entry.overstated:
            self.flags, self.flagged_at = self.flags + 1, max(self.flagged_at, size)
        elif self.flagged_at:
            self.flagged_at = 0 if _DRIFT * size >= self.flagged_at else math.inf
        self.replies, self.accepted = self.replies + 1, self.accepted + (entry.status == "used")
        ranked = sorted((*self.highest, size), reverse=True)
        self.highest, self.rest = tuple(ranked[:LASTING]), self.rest + sum(ranked[LASTING:])
        self.lowest, self.last = min(self.lowest, size), size
        if size >= self.highest[-1]:
            self.support = (entry.estimated_size or 0) / size

    def total(self, ceiling: float = math.inf) -> float:
        others = min(self.rest, (self.replies - len(self.highest)) * ceiling) if self.rest else 0
        return others + sum(min(size, ceiling) for size in self.highest)

    def spiked(self) -> bool:
        """A few reports stand far above a steady size, which the client reports now."""
        usual = self.highest[-1]
        high = sum(size > _SPIKE * usual for size in self.highest)
        return 0 < high <= self.replies / 2 and max(usual, self.last) <= _DRIFT * self.lowest

    def ceiling(self, verdict: Verdict) -> tuple[float, str]:
        """The most that a round earns, and why, where that needs saying."""
        usual, top = self.highest[-1], self.highest[0]
        if verdict.confirmed_size:
            return verdict.confirmed_size, ""
        audited = verdict.overstated and _FLAGGED_BEFORE not in verdict.reasons and not self.spiked()
        if audited and verdict.estimated_size:
            return min(self.lowest, verdict.estimated_size), ""
        if self.spiked():
            return usual, f"Its report jumped to {top:,.10g} examples, against its usual {usual:,.10g}."
        if self.flagged_at or 2 * self.flags > self.replies:
            return self.lowest, _FLAGGED_BEFORE
        if usual > _JUMP * self.lowest and 2 * self.steady > self.replies and self.support < _CONFIRMED:
            return self.lowest, f"Its report jumped to {usual:,.10g} examples, which is not confirmed."
        if top > _JUMP * usual:
            return usual, f"It reported {top:,.10g} examples in too few rounds for that to count."
        return _DRIFT * usual, ""


class Ledger:
    def __init__(self) -> None:
        self._accounts: dict[int, _Account] = defaultdict(_Account)

    def add(self, record: RoundRecord) -> None:
        for entry in record.clients:
            if entry.reported_size and entry.status in ("used", "held", "excluded"):
                self._accounts[entry.node_id].add(entry.reported_size, entry)

    def carry(self, client: int, claimed: float, earned: float, size: float) -> None:
        """Open an account from sums of reported sizes: over all rounds, and over those that earned."""
        replies = max(1, round(claimed / size))
        mean, kept = claimed / replies, min(replies, LASTING)
        account = self._accounts[client] = _Account(
            replies, replies * earned / claimed, 0, mean, size, replies
        )
        account.highest, account.rest = (mean,) * kept, mean * (replies - kept)

    def settle(self, verdicts: Sequence[Verdict]) -> None:
        """Fill in every client's shares by its final standing, and add what its reports show against it."""
        rows = [(v, self._accounts[v.node_id]) for v in verdicts if v.node_id in self._accounts]
        ceilings = [account.ceiling(verdict) for verdict, account in rows]
        bounds = _newcomer_bounds([account.replies for _, account in rows], [size for size, _ in ceilings])
        credits = []
        for (verdict, account), (ceiling, why) in zip(rows, ceilings, strict=True):
            plausible, safe = bounds.get(account.replies, (math.inf, math.inf))
            fair = safe if ceiling > _JUMP * plausible or 0 < account.support < 1 / _SPIKE else plausible
            if ceiling > _DRIFT * fair and account.support < _CONFIRMED and not verdict.confirmed_size:
                ceiling, why = fair, "It took part too briefly for the size that it reports to be confirmed."
            if why and why not in verdict.reasons:
                verdict.reasons = [*verdict.reasons, why]
                verdict.overstated |= account.spiked() or account.flagged_at > 0
                verdict.unusual |= not verdict.overstated
            verdict.paid_size = ceiling if ceiling < account.highest[0] else None
            rounds = account.replies if verdict.decision == "appeal" else account.accepted
            credits.append(account.total(ceiling) * rounds / account.replies)
        claimed = sum(account.total() for _, account in rows)
        paid = sum(
            credit for (verdict, _), credit in zip(rows, credits, strict=True) if not forfeits(verdict)
        )
        for (verdict, account), credit in zip(rows, credits, strict=True):
            verdict.reported_share = account.total() / claimed
            verdict.audited_share = credit / paid if credit and not forfeits(verdict) else 0.0
            verdict.forfeited_share = credit / (paid + credit) if credit and forfeits(verdict) else 0.0

    def state_dict(self) -> State:
        rows = [(*astuple(a)[:-1], *(*a.highest, *[0] * LASTING)[:LASTING]) for a in self._accounts.values()]
        return {"clients": list(self._accounts), "accounts": np.array(rows, np.float64)}

    def load_state_dict(self, state: State) -> None:
        self._accounts.clear()
        for client, row in zip(state["clients"], state["accounts"].tolist(), strict=True):
            account = self._accounts[client] = _Account(*row[:-LASTING])
            account.highest = tuple(filter(None, row[-LASTING:]))


def forfeits(verdict: Verdict) -> bool:
    if verdict.decision == "appeal":
        return False
    fraud = verdict.decision == "fraud" and not verdict.confirmed_size
    return fraud or verdict.revoked or (verdict.excluded and not verdict.by_hand)


def _newcomer_bounds(replies: list[float], ceilings: list[float]) -> dict[float, tuple[float, float]]:
    """By number of replies: the highest plausible ceiling, and the one for a report far above it."""
    counts, sizes, bounds = np.array(replies), np.array(ceilings), {}
    for count in {count for count in replies if count < LASTING}:
        seniors = sizes[counts > count + 1]
        if 2 * len(seniors) >= len(sizes):
            bounds[count] = float(seniors.max()), float(seniors.min()) / _DRIFT
        else:
            large = float(np.quantile(sizes, 0.9, method="lower"))
            bounds[count] = _TOWERING * large, large
    return bounds
