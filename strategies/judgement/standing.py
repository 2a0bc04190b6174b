"""All that is remembered about one client, apart from the detectors' own histories."""

from collections.abc import Mapping

from pydantic import BaseModel, Field

from fedwarden.records import Verdict
from fedwarden.strategies.admission import Admitted
from fedwarden.strategies.detectors.size_audit import SizeFinding
from fedwarden.strategies.judgement.voting import Votes

_UNJUDGED = "Warden cannot judge it yet: that takes a round with at least 3 clients."


class Standing(BaseModel):
    name: str
    votes: Votes = Field(default_factory=Votes)
    judged: bool = False
    barred: str | None = None
    """The coordinator's reason, while the client is excluded by hand."""
    vouched: int = 0
    """The rounds for which the coordinator's word still outweighs the tests."""
    excluded_since: int | None = None
    evidence: list[str] = []
    """From the last round in which it was suspect."""
    remark: str = ""
    """The last thing that was wrong with a reply."""
    reported_size: int | None = None
    audit: SizeFinding | None = None
    weight: float = 0.0
    ever_used: bool = False
    claimed: int = 0
    earned: float = 0
    """Reported sizes summed over all its rounds, and over those in which it was not excluded."""

    @property
    def excluded(self) -> bool:
        return self.barred is not None or self.votes.excluded

    @property
    def overstated(self) -> bool:
        return self.audit is not None and self.audit.overstated

    @property
    def audited_size(self) -> int:
        reported = self.reported_size or 0
        return min(reported, self.audit.estimate) if self.audit and self.audit.overstated else reported

    def report(self, size: int) -> None:
        """A flagged client that lowers its report does not keep what the higher one earned."""
        if self.overstated and self.reported_size and size < self.reported_size:
            self.earned *= max(size, self.audited_size) / self.reported_size
        self.reported_size = size

    def count(self, round: int, reply: Admitted) -> None:
        self.vouched = max(0, self.vouched - 1)
        self.claimed += reply.size
        self.earned += 0 if self.excluded else reply.size
        if reply.remarks:
            self.remark = f"Round {round}: {'; '.join(reply.remarks)}."

    def why_excluded(self) -> list[str]:
        if self.barred is not None:
            return [f"Excluded by hand: {self.barred}"]
        return [self.votes.explain(), *self.evidence] if self.excluded else []


def verdicts(standings: Mapping[int, Standing]) -> list[Verdict]:
    # The audit's correction applies to all rounds, also to those before it could judge.
    earned = {node: s.earned * s.audited_size / (s.reported_size or 1) for node, s in standings.items()}
    all_claimed, all_earned = sum(s.claimed for s in standings.values()), sum(earned.values())
    return [
        Verdict(
            node_id=node,
            name=standing.name,
            excluded=standing.excluded,
            judged=standing.judged,
            excluded_since=standing.excluded_since,
            reasons=[
                *standing.why_excluded(),
                *([standing.audit.reason] if standing.audit and standing.overstated else []),
                *([standing.remark] if standing.remark else []),
                *([_UNJUDGED] if standing.claimed and not standing.judged else []),
            ],
            reported_size=standing.reported_size,
            weight=standing.weight,
            size_score=standing.audit.score if standing.audit else None,
            overstated=standing.overstated,
            estimated_size=standing.audit.estimate if standing.audit else None,
            reported_share=standing.claimed / (all_claimed or 1),
            audited_share=earned[node] / (all_earned or 1),
        )
        for node, standing in sorted(standings.items())
    ]
