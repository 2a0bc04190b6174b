"""Where an accepted update counted for less than its client asked."""

from typing import NamedTuple

from fedwarden.records import RoundRecord

_NOTICEABLE = 0.995


class Cut(NamedTuple):
    update: float
    """The share of its update that was let through."""
    weight: float
    """Its weight, over the one that its reported size would give."""

    @property
    def kept(self) -> float:
        return self.update * self.weight


def cuts_in(record: RoundRecord) -> dict[int, Cut]:
    used = [entry for entry in record.clients if entry.status == "used"]
    reported = sum(entry.reported_size or 0 for entry in used)
    cuts = {}
    for entry in used:
        weight = entry.weight * reported / entry.reported_size if entry.weight and entry.reported_size else 1
        if entry.clipped_to < 1 or weight < _NOTICEABLE:
            cuts[entry.node_id] = Cut(entry.clipped_to, min(1, weight))
    return cuts
