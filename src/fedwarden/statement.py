"""What a hospital is told about itself: a notice during the run, and a signed statement after it."""

from datetime import datetime

from pydantic import BaseModel

from fedwarden.records import Verdict

STATEMENT, NOTICE = "statement", "notice"
"""The names of their records in a message, and of the text in each."""
STATEMENT_FILE = "statement.json"


class Statement(BaseModel):
    run: str
    issued: datetime
    """A later statement on the same run replaces an earlier one."""
    task: str
    task_edition: int
    synthetic: bool
    rounds: int
    record: str
    """The hash of the run's chain of rounds, which binds the coordinator to one record."""
    model: str
    """The hash of the final model's weights."""
    name: str
    node_id: int
    standing: str
    reasons: list[str]
    rounds_asked: int
    rounds_accepted: int
    reported_size: int | float | None
    paid_size: float | None
    share: float
    forfeited_share: float

    def in_words(self) -> list[str]:
        forfeited = f" (it would have had {self.forfeited_share:.2%})" if self.forfeited_share else ""
        paid = f", at no more than {self.paid_size:,.0f} examples each" if self.paid_size else ""
        return [
            f"{self.name} in run {self.run}, as of {self.issued:%Y-%m-%d %H:%M %Z}: {self.standing}.",
            *self.reasons,
            f"Updates accepted: {self.rounds_accepted} of {self.rounds_asked}{paid}.",
            f"Share of the reward: {self.share:.2%}{forfeited}.",
        ]


def standing_of(verdict: Verdict) -> str:
    """A verdict in a few words, the same on the screen and in a statement."""
    if verdict.decision:
        return "appeal upheld" if verdict.decision == "appeal" else "fraud recorded"
    if verdict.revoked:
        return "revoked"
    if verdict.excluded:
        return f"excluded since round {verdict.excluded_since}"
    if verdict.overstated:
        return "overstated"
    if verdict.unusual:
        return "unusual"
    return "not flagged" if verdict.judged else "not judged"
