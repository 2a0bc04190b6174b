"""Flower's privacy wrappers, which add noise at the server. With one of them Warden only observes.

Their bound holds for a sum in which each client has a fixed part. If Warden dropped, shortened or
reweighed replies by what they hold, one client's data could move the others' parts, further than the noise
covers. So the wrapper gets every reply as it came, and its models go out untouched.
"""

from collections.abc import Iterator
from typing import Any

from flwr.server import strategy as legacy
from flwr.serverapp import strategy as flower

from fedwarden.state_file import State

ONLY_OBSERVES = (
    "it only observes, because choosing among updates would void the privacy wrapper's guarantee. To let it "
    "act, add the noise at the clients, as Flower's LocalDpMod does. Verdicts are not differentially private."
)
UNEQUAL = "The clients report unequal sizes, but the privacy wrapper's noise covers equal weights only."
_FAMILIES = ("DifferentialPrivacy", "DPFedAvg")  # By name, since not every release has all their classes.
_WRAPPERS = tuple(
    kind for api in (flower, legacy) for name, kind in vars(api).items() if name.startswith(_FAMILIES)
)


def wrappers_inside(strategy: Any) -> list[Any]:
    return [one for one in _held_by(strategy, set()) if isinstance(one, _WRAPPERS)]


def spent(strategy: Any) -> list[State]:
    return [accountant.state_dict() for accountant in _accountants(strategy)]


def catch_up(strategy: Any, saved: list[State]) -> None:
    """Take over each saved account, unless it has spent less: what was released stays released."""
    for accountant, state in zip(_accountants(strategy), saved, strict=False):
        own, before = accountant.state_dict(), accountant.get_privacy_spent()
        accountant.load_state_dict(state)
        if accountant.get_privacy_spent().epsilon < before.epsilon:
            accountant.load_state_dict(own)


def _accountants(strategy: Any) -> list[Any]:
    return [
        one.accountant for one in wrappers_inside(strategy) if getattr(one, "accountant", None) is not None
    ]


def _held_by(strategy: Any, seen: set[int]) -> Iterator[Any]:
    """`strategy` and every one in it, under whatever attribute."""
    seen.add(id(strategy))
    yield strategy
    for value in list(getattr(strategy, "__dict__", {}).values()):
        for one in (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        ):
            if hasattr(type(one), "configure_evaluate") and id(one) not in seen:
                yield from _held_by(one, seen)


class _Notice:
    """A wrapper gives its strategy no sign of itself. As its attribute, this tells any Warden put in it."""

    def __set__(self, wrapper: Any, strategy: Any) -> None:
        vars(wrapper)["strategy"] = strategy  # Without `__get__`, reading it is as before.
        for one in _held_by(strategy, set()):
            if hasattr(type(one), "_only_observe"):
                one._only_observe(inside=True)


for _kind in _WRAPPERS:
    _kind.strategy = _Notice()
