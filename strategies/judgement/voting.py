"""Rounds of suspicion become votes, and votes become exclusion and readmission."""

from dataclasses import dataclass

FAST_WINDOW = 5
FAST_VOTES = 3
"""Suspect in this many of its last `FAST_WINDOW` rounds excludes a client. Two can be one accident."""
_FIRST_PROBATION = 6
"""Longer than the window, so that an attacker gains nothing by resting until its votes are forgotten."""


@dataclass(slots=True)
class Votes:
    """One client's votes. Only rounds in which it was scored count, so absence changes nothing."""

    interval: tuple[float, ...] = ()
    cast: int = 0
    against: int = 0
    out_by_majority: bool = False
    recent: tuple[bool, ...] = ()
    offences: int = 0
    probation: int = 0
    """The clean rounds in a row that it still owes."""

    @property
    def excluded(self) -> bool:
        return self.out_by_majority or self.probation > 0

    def add_to_interval(self, suspicion: float, length: int) -> None:
        """The paper's rule: out while most intervals so far were over. A tie changes nothing."""
        self.interval = (*self.interval, suspicion)
        if len(self.interval) < length:
            return
        self.cast += 1
        self.against += sum(self.interval) / len(self.interval) > 1
        self.interval = ()
        if 2 * self.against != self.cast:
            self.out_by_majority = 2 * self.against > self.cast

    def add_to_window(self, suspect: bool) -> None:
        """The fast rule, which an honest past cannot outvote. Each offence doubles the probation."""
        self.recent = (*self.recent[1 - FAST_WINDOW :], suspect)
        if not self.probation and sum(self.recent) >= FAST_VOTES:
            self.offences += 1
        elif not (self.probation and suspect):
            self.probation = max(0, self.probation - 1)
            return
        self.probation = _FIRST_PROBATION * 2 ** (self.offences - 1)

    def explain(self) -> str:
        if self.out_by_majority:
            return f"Over the threshold in {self.against} of {self.cast} voting intervals."
        return f"Suspect in {FAST_VOTES} of {FAST_WINDOW} rounds; {self.probation} clean rounds readmit it."
