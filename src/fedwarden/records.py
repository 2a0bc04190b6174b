"""What a run says about itself: verdicts, one record a round, and the closing summary."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from fedwarden.figures import Figures

RECORD_FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class Verdict(_Record):
    """Where one client stands."""

    node_id: int
    name: str
    excluded: bool = False
    excluded_since: int | None = None
    unusual: bool = False
    """It stands out or conflicts, and is bounded for that, but is accused of nothing."""
    judged: bool = True
    """False while no test has been able to score it."""
    reasons: list[str] = []
    reported_size: int | float | None = None
    weight: float = 0.0
    """The share last handed to the wrapped strategy."""
    size_score: float | None = None
    """From the size audit: higher is more suspect. None until the audit can judge."""
    overstated: bool = False
    estimated_size: int | float | None = None
    reported_share: float = 0.0
    """The client's part of a reward paid by reported size, over all rounds."""
    audited_share: float = 0.0
    """Its part of the reward by the ledger: accepted updates only, at audited sizes."""
    forfeited_share: float = 0.0
    """What it would have had, where it gets nothing for poisoning, fraud or a revocation."""
    paid_size: float | None = None
    """The most that one of its rounds is paid for, where that is less than it reported."""
    by_hand: bool = False
    """It is excluded by the coordinator's order alone, and so keeps what it had earned."""
    revoked: bool = False
    decision: Literal["appeal", "fraud"] | None = None
    """The coordinator's word after the run: an appeal upheld, or a fraud recorded."""
    confirmed_size: int | None = None
    """The true size, as the coordinator established it."""


class Score(_Record):
    """One detector's view of one client in one round. Higher is more suspect."""

    value: float
    threshold: float | None = None


class ClientRound(_Record):
    node_id: int
    name: str
    status: Literal["used", "held", "excluded", "refused", "absent"]
    """`held`: left out of this round only, and not excluded."""
    reason: str = ""
    scores: dict[str, Score] = {}
    """By detector. `median-du` is the paper's statistic."""
    suspicion: float | None = None
    """The highest score over its threshold among the tests that vote: above 1 is suspect."""
    reported_size: int | float | None = None
    estimated_size: int | float | None = None
    weight: float = 0.0
    clipped_to: float = 1.0
    """The share of its update that was let through."""
    unusual: bool = False
    overstated: bool = False


class Event(_Record):
    kind: Literal["excluded", "readmitted", "overstated", "unusual", "repaired", "revoked", "resumed", "note"]
    text: str
    node_id: int | None = None


class RoundRecord(_Record):
    format: int = RECORD_FORMAT
    round: int
    clients: list[ClientRound] = []
    events: list[Event] = []
    notes: list[str] = []
    """What could not be judged in this round, and why."""
    metrics: dict[str, float] = {}
    """From evaluation. fedwarden's own runs give `test_error` and `macro_f1`."""


class ClientSummary(Verdict):
    attacker: bool | None = None
    """Whether it poisoned. Known only to a demo or an experiment, and added after the run."""
    behaviour: str | None = None


class Decision(_Record):
    """The coordinator's word after the run."""

    kind: Literal["appeal", "fraud"]
    node_id: int
    name: str
    reason: str
    size: int | None = None
    at: datetime

    def in_words(self) -> str:
        what = "upheld its appeal" if self.kind == "appeal" else "recorded a fraud"
        size = f", with a true size of {self.size:,}" if self.size else ""
        return f"On {self.at:%Y-%m-%d} the coordinator {what}{size}: {self.reason}"


class RunSummary(_Record):
    format: int = RECORD_FORMAT
    finished: bool = False
    rounds: int = 0
    task: str | None = None
    task_edition: int = 1
    defence: str = "warden"
    mode: Literal["enforce", "observe"] = "enforce"
    origin: str | None = None
    """The run or model file that it started from."""
    seed: int | None = None
    synthetic: bool = False
    test_error: float | None = None
    macro_f1: float | None = None
    classes: list[str] = []
    confusion: list[list[int]] = []
    """Rows are true classes, columns predicted ones."""
    figures: Figures | None = None
    clients: list[ClientSummary] = []
    decisions: list[Decision] = []
