"""Who the clients are and where they stand, at a cost that does not grow with the number ever seen."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from fedwarden.journal import STATUSES
from fedwarden.records import RoundRecord, Verdict
from fedwarden.strategies.flower.replies import Metrics, Reply
from fedwarden.strategies.referee import Referee

_NUMBER = re.compile(r"0|[1-9][0-9]{0,19}")
_LISTED = 100  # Flower keeps and logs each round's metrics, so these name only the latest exclusions.


class Clients:
    def __init__(self, referee: Referee, identities: Mapping[Any, str] | None) -> None:
        self.referee, self._identities = referee, {} if identities is None else identities
        self.recount()

    def id_of(self, node: int | str) -> int:
        """For a node's id, a cid or an identity. Text that is no number gets an id that stays the same."""
        text = self._identity(node) or str(node)
        if _NUMBER.fullmatch(text):
            return int(text)
        return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8]) >> 1

    def meet(self, names: Mapping[Any, str | None]) -> None:
        """Each of these nodes is known by its identity, or else by the name that Flower has."""
        for node, name in names.items():
            if (name := self._identity(node) or name) is not None:
                self.referee.name(self.id_of(node), name)

    def verdicts(self) -> list[Verdict]:
        verdicts = self.referee.verdicts()
        for verdict in verdicts if self._weights is not None else ():
            verdict.weight = (self._weights or {}).get(verdict.node_id, 0.0)
        return verdicts

    def recount(self) -> None:
        self._weights: dict[int, float] | None = None
        self._excluded: dict[int, int] = {}
        self._overstated: set[int] = set()
        self.follow(
            verdict.node_id for verdict in self.referee.verdicts() if verdict.excluded or verdict.overstated
        )

    def follow(self, clients: Iterable[int]) -> None:
        """Take note of where these clients stand now."""
        for verdict in filter(None, map(self.referee.verdict, clients)):
            self._excluded.pop(verdict.node_id, None)
            if verdict.excluded:
                self._excluded[verdict.node_id] = verdict.excluded_since or 0
            (self._overstated.add if verdict.overstated else self._overstated.discard)(verdict.node_id)

    def close_round(self, record: RoundRecord) -> Metrics:
        """The round in single numbers, which both of Flower's APIs and every metrics logger take."""
        self._weights = {entry.node_id: entry.weight for entry in record.clients}
        self.follow([*self._weights, *(one.node_id for one in record.events if one.node_id is not None)])
        counts, latest = (
            Counter(entry.status for entry in record.clients),
            islice(reversed(self._excluded), _LISTED),
        )
        return {
            **{f"warden/{status}": counts[status] for status in STATUSES},
            "warden/excluded": len(self._excluded),
            "warden/overstated": len(self._overstated),
            **{f"warden/excluded/{client}": self._excluded[client] for client in sorted(latest)},
        }

    def _identity(self, node: int | str) -> str | None:
        number = int(node) if _NUMBER.fullmatch(str(node)) else node
        name = self._identities.get(number, self._identities.get(str(node)))
        return None if name is None else str(name)


def one_each(replies: Iterable[Reply]) -> list[Reply]:
    """One reply for each client. Two nodes may have one identity, as when the old one is still listed."""
    kept: dict[int, Reply] = {}
    for reply in replies:
        if (first := kept.get(reply.client)) is None or first.status == "absent":
            kept[reply.client] = reply
        elif reply.status != "absent":
            first.refuse("two replies came in its name")
    return list(kept.values())
