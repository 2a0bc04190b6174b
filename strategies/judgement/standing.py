"""All that is remembered about one client, apart from the detectors' own histories."""

from dataclasses import asdict, dataclass, field, replace

from fedwarden.records import Verdict
from fedwarden.state_file import State
from fedwarden.strategies.judgement.voting import FAST_VOTES, Votes

INNOCENT_CAUSES = (
    "It is accused of nothing: other patients, equipment, preprocessing or training settings can do this."
)
_UNJUDGED = "Warden cannot judge it yet: that takes a round with at least 3 clients."


@dataclass(slots=True)
class Standing:
    name: str = ""
    votes: Votes = field(default_factory=Votes)
    judged: bool = False
    barred: str | None = None
    """The coordinator's reason, while the client is excluded by hand."""
    vouched: bool = False
    """The coordinator has overruled a finding, so the tests may bound it but no longer exclude it."""
    excluded_since: int | None = None
    evidence: str = ""
    """From the last round in which it was suspect or bounded."""
    remark: str = ""
    """The last thing that was wrong with a reply."""
    allowed: float | None = None
    """The usual lengths that its last update could have, where suspicion set that."""
    calm: int = 0
    """The last rounds in a row, up to a few, in which the odds called for no cut."""
    owed: int = 0
    """The rounds for which its bound stays tight, whatever the odds."""
    bounded: int = 0
    """The rounds in which its update was cut or held back."""
    strain: int = 0
    """Up by one in such a round, and down by one in any other."""
    unusual: bool = False
    reported_size: float | None = None
    size_score: float | None = None
    estimate: float | None = None
    overstated: str = ""
    """The size audit's reason, while it holds."""

    @property
    def excluded(self) -> bool:
        return self.barred is not None or self.votes.excluded

    @property
    def audited_size(self) -> float:
        reported = self.reported_size or 0
        return min(reported, self.estimate) if self.overstated and self.estimate else reported

    def count(self, bounded: bool) -> None:
        """It takes as many rounds to be called unusual as to be excluded, and a clean slate to end that."""
        self.bounded += bounded
        self.strain = min(self.strain + 1, 2 * FAST_VOTES) if bounded else max(self.strain - 1, 0)
        self.unusual = self.strain >= (1 if self.unusual else FAST_VOTES)

    def why_excluded(self) -> list[str]:
        if self.barred is not None:
            return [f"Excluded by hand: {self.barred}"]
        return [self.votes.explain(), self.evidence] if self.excluded else []

    def why_unusual(self) -> list[str]:
        if self.excluded or not self.unusual:
            return []
        return [f"Its update was past its bound in {self.bounded} rounds.", self.evidence, INNOCENT_CAUSES]

    def verdict(self, client: int, weight: float) -> Verdict:
        unjudged = _UNJUDGED if self.reported_size and not self.judged else ""
        reasons = [*self.why_excluded(), *self.why_unusual(), self.overstated, self.remark, unjudged]
        return Verdict(
            node_id=client,
            name=self.shown_as(client),
            excluded=self.excluded,
            excluded_since=self.excluded_since,
            by_hand=self.excluded and not self.votes.excluded,
            unusual=self.unusual and not self.excluded,
            judged=self.judged,
            reasons=list(filter(None, reasons)),
            reported_size=self.reported_size,
            weight=weight,
            size_score=self.size_score,
            overstated=bool(self.overstated),
            estimated_size=self.estimate,
        )

    def shown_as(self, client: int) -> str:
        return self.name or f"node {client}"

    def as_state(self) -> State:
        """Only what is set, since a run may have met 100,000 clients."""
        fields = asdict(self)
        fields["votes"] = {key: value for key, value in fields["votes"].items() if value}
        return {key: value for key, value in fields.items() if value != getattr(_NEW, key)}

    @staticmethod
    def from_state(state: State) -> "Standing":
        votes: State = {key: tuple(v) if isinstance(v, list) else v for key, v in state["votes"].items()}
        return replace(Standing(**state), votes=Votes(**votes))


_NEW = Standing()
