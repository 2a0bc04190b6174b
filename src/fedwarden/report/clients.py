"""Where each client stands, in the order in which a coordinator should look at them."""

from collections import Counter
from dataclasses import dataclass

from fedwarden.records import ClientSummary, RunSummary
from fedwarden.report.history import History, Trail

_STANDINGS = (
    "fraud",
    "excluded",
    "overstated",
    "revoked",
    "unusual",
    "appeal",
    "held",
    "suspect",
    "clear",
    "unjudged",
)
_WARM = ("#c62828", "#e67700", "#a626a4", "#8d5524")
_COOL = ("#1f6fb2", "#12958a", "#6c7ae0", "#5a9e3a", "#4db3dd", "#37474f", "#1a3a8a", "#90a4ae")


@dataclass
class Client:
    verdict: ClientSummary
    trail: Trail
    label: str
    colour: str | None = None
    """Set for the few clients that have a line of their own in the charts."""

    @property
    def standing(self) -> str:
        if self.verdict.decision == "fraud":
            return "fraud"
        if self.verdict.excluded:
            return "excluded"
        if self.verdict.overstated:
            return "overstated"
        if self.verdict.decision:
            return "appeal"
        if self.revoked:
            return "revoked"
        if self.verdict.unusual:
            return "unusual"
        if self.trail.last_status == "held":
            return "held"
        if self.trail.suspicion is None:
            return "unjudged"
        return "suspect" if self.trail.suspicion > 1 else "clear"

    @property
    def revoked(self) -> bool:
        return self.verdict.revoked or self.trail.revoked

    @property
    def has_finding(self) -> bool:
        return _STANDINGS.index(self.standing) < _STANDINGS.index("held")

    @property
    def flagged(self) -> bool:
        return self.verdict.excluded or self.verdict.overstated

    @property
    def group(self) -> str:
        return "excluded" if self.verdict.excluded else "overstated" if self.flagged else "other"

    @property
    def notable(self) -> bool:
        return self.standing not in ("clear", "unjudged") or bool(self.verdict.attacker)


def is_behind(summary: RunSummary, history: History) -> bool:
    """Whether rounds were recorded after the summary was written."""
    return summary.rounds < max(history.rounds, default=0)


def standings(summary: RunSummary, history: History) -> list[Client]:
    stored = {verdict.node_id: verdict for verdict in summary.clients}
    for verdict in summary.clients:
        history.trail(verdict.node_id, verdict.name)
    behind = is_behind(summary, history)
    clients = []
    for node_id, trail in history.clients.items():
        verdict = stored.get(node_id) or ClientSummary(**dict(trail.verdict))
        if behind and verdict.excluded != trail.verdict.excluded:
            newer = trail.verdict.model_dump(include={"excluded", "excluded_since", "reasons"})
            verdict = verdict.model_copy(update=newer)
        clients.append(Client(verdict, trail, verdict.name))
    _tell_namesakes_apart(clients)
    clients.sort(key=_urgency)
    _colour(clients)
    return clients


def most_often(clients: list[Client], status: str) -> list[Client]:
    """The clients that have had `status`, the most frequent first."""
    concerned = [client for client in clients if client.trail.rounds[status]]
    return sorted(concerned, key=lambda client: -len(client.trail.rounds[status]))


def _urgency(client: Client) -> tuple[bool, int, int, str]:
    # Shorter names first keeps hospital-2 ahead of hospital-10.
    return not client.notable, _STANDINGS.index(client.standing), len(client.label), client.label


def _tell_namesakes_apart(clients: list[Client]) -> None:
    uses = Counter(client.label for client in clients)
    for client in clients:
        if uses[client.label] > 1 or not client.label.strip():
            client.label = f"node {client.verdict.node_id} {client.label}"


def _colour(clients: list[Client]) -> None:
    flagged = [client for client in clients if client.flagged]
    others = [client for client in clients if not client.flagged]
    if len(others) > len(_COOL):
        others = [client for client in others if client.notable][:2]
    for group, palette in ((flagged, _WARM), (others, _COOL)):
        if len(group) <= len(palette):
            for client, colour in zip(group, palette, strict=False):
                client.colour = colour
