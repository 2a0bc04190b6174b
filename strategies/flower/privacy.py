"""Flower's privacy tools beside Warden: noise is kept at its promised level, and SecAgg+ is refused.

Flower's wrappers add noise of z·C/m, which covers a client that weighs 1/m. When replies are dropped
or reweighted a client weighs more, so the wrappers are set, for that round, to add z·C·(largest weight).
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.flower.inner_state import is_flowers, layers
from fedwarden.strategies.updates import Arrays

SECURE_AGGREGATION = (
    "Warden cannot work under secure aggregation (SecAgg+): the server sees only the sum of the updates, "
    "so no client can be judged. Use one or the other."
)
_STEPS = {"configure_train", "configure_fit", "setup_stage"}


class Privacy:
    """The privacy wrappers inside one Warden and around it."""

    def __init__(self, inner: Any) -> None:
        self.inside = _wrappers(layers(inner))
        self.around: list[Any] = []
        self._promised: list[tuple[Any, float, int]] = []

    def look_around(self, warden: Any) -> None:
        """Find what Warden is called by. Neither a wrapper nor SecAgg+ gives a strategy any other sign."""
        callers = list(_callers())
        if any(_is_a(caller, "SecAgg") for caller in callers):
            raise FedwardenError(SECURE_AGGREGATION)
        self.around = _wrappers(c for c in callers if c is not warden and warden in layers(c))

    def advice(self) -> Iterator[str]:
        if self.inside or self.around:
            yield "verdicts, scores and weights come from single updates, and are not differentially private."
        if self.around:
            yield (
                "the privacy wrapper gets the replies first: its clipping hides how large an attack is, and "
                "one bad reply can stop its round. Put Warden outside, as Warden(wrapper(strategy))."
            )

    def cannot_clip(self, model: Arrays, sent: Arrays) -> bool:
        """Flower's server-side clipping divides by the norm of the update."""
        if not any(_is_a(wrapper, "DifferentialPrivacyServerSide") for wrapper in self.inside):
            return False
        alike = [key for key in sent if key in model and model[key].shape == sent[key].shape]
        with np.errstate(all="ignore"):
            changes = (model[key].astype(sent[key].dtype) - sent[key] for key in alike)
            return len(alike) == len(sent) and not any(np.linalg.norm(change.flat) for change in changes)

    def calibrate(self, sizes: Mapping[int, int]) -> Mapping[int, int]:
        """Set the noise for these sizes until `relax`. Returns the sizes to hand over."""
        self.relax()
        if self._accountants():  # They account for equal weights only.
            sizes = dict.fromkeys(sizes, 1)
        for wrapper in (*self.inside, *self.around):
            self._promised.append((wrapper, wrapper.noise_multiplier, wrapper.num_sampled_clients))
            wrapper.num_sampled_clients = count = min(wrapper.num_sampled_clients, len(sizes))
            wrapper.noise_multiplier *= max(1, count * max(sizes.values()) / sum(sizes.values()))
        return sizes

    def relax(self) -> None:
        while self._promised:
            wrapper, *promise = self._promised.pop()
            wrapper.noise_multiplier, wrapper.num_sampled_clients = promise

    def spent(self) -> list[State]:
        """For a resumed run. A repair leaves it alone: what was released stays released."""
        return [accountant.state_dict() for accountant in self._accountants()]

    def load_spent(self, spent: list[State]) -> None:
        for accountant, state in zip(self._accountants(), spent, strict=False):
            accountant.load_state_dict(state)

    def _accountants(self) -> list[Any]:
        return [one.accountant for one in self.inside if getattr(one, "accountant", None) is not None]


def _wrappers(strategies: Iterable[Any]) -> list[Any]:
    distinct = list({id(strategy): strategy for strategy in strategies}.values())
    if any(_is_a(strategy, "DPFedAvg") for strategy in distinct):
        raise FedwardenError(
            "Warden cannot keep the noise of Flower's deprecated DPFedAvg wrappers when it drops a reply: "
            "use DifferentialPrivacyServerSideFixedClipping or one of its siblings"
        )
    return [strategy for strategy in distinct if _is_a(strategy, "DifferentialPrivacy")]


def _is_a(thing: Any, family: str) -> bool:
    """By name, since each family has classes in both APIs, and not all of them in every release."""
    return any(kind.__name__.startswith(family) and is_flowers(kind) for kind in type(thing).__mro__)


def _callers() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in _STEPS:
            yield frame.f_locals.get("self")
        frame = frame.f_back
