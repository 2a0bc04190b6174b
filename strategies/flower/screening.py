"""Replies as both of Flower's APIs hand them over, and the check that they have their peers' form."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fedwarden.strategies.admission import Refused, admit
from fedwarden.strategies.flower.reported_metrics import MetricRules, Metrics, mend
from fedwarden.strategies.updates import Arrays


@dataclass(frozen=True)
class Reply:
    received: Any
    """As Flower delivered it."""
    size: Any
    metrics: Metrics
    model: Arrays = field(default_factory=dict)
    """Empty in an evaluation."""
    records: tuple[str, ...] = ()
    """What it is made of. Flower's strategies stop unless this is the same in all replies."""
    extras: frozenset[Any] = frozenset()
    """The keys and types of everything else in it, which only a user's own strategy may read."""


@dataclass
class Post:
    """All that came back from one exchange, by node."""

    replies: dict[int, Reply] = field(default_factory=dict)
    refused: dict[int, str] = field(default_factory=dict)
    absent: dict[int, str] = field(default_factory=dict)
    remarks: dict[int, str] = field(default_factory=dict)

    @property
    def asked(self) -> int:
        return len(self.replies) + len(self.refused) + len(self.absent)


def screen(post: Post, sent: Arrays, rules: MetricRules) -> Post:
    """Refuse the replies whose records differ from most, and mend the metrics of the rest."""
    screened = _by_majority(post.replies, rules)
    if screened.refused or screened.remarks:
        # Where replies disagree, junk has no say, however much of it there is.
        screened = _by_majority((sound := admissible(post, sent)).replies, rules)
        post = sound
    return replace(screened, refused=post.refused | screened.refused, absent=post.absent)


def admissible(post: Post, sent: Arrays) -> Post:
    sound = replace(post, replies={}, refused=dict(post.refused))
    for node, reply in post.replies.items():
        try:
            sound.replies[node] = replace(reply, size=admit(reply.model, reply.size, sent).size)
        except Refused as why:
            sound.refused[node] = str(why)
    return sound


def _by_majority(replies: Mapping[int, Reply], rules: MetricRules) -> Post:
    counts = Counter(reply.records for reply in replies.values())
    usual = max(counts, key=lambda records: (counts[records], -len(records)), default=())
    refused = {
        node: f"it holds {', '.join(reply.records):.200}, where its peers' hold {', '.join(usual):.200}"
        for node, reply in replies.items()
        if reply.records != usual
    }
    metrics, remarks = mend({n: reply.metrics for n, reply in replies.items() if n not in refused}, rules)
    return Post(
        {node: replace(replies[node], metrics=metrics[node]) for node in metrics}, refused, {}, remarks
    )
