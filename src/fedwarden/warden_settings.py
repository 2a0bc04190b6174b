"""Warden's options. The defaults need no tuning."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from fedwarden.strategies.detectors.registry import names
from fedwarden.strict import StrictModel

PARTS = (*names("companion"), "size-allowance", "fast-vote", "holding", "clipping")
_GONE = ("distance", "surge", "persistent", "contrary", "faction", "repair")
"""Parts of earlier releases, which stored settings may still switch off."""


def _among(known: tuple[str, ...], gone: tuple[str, ...] = ()) -> AfterValidator:
    def check(name: str) -> str:
        if name not in known + gone:
            raise ValueError(f"choose from {', '.join(known)}")
        return name

    return AfterValidator(check)


Baseline = Annotated[str, _among(names("baseline"))]
Part = Annotated[str, _among(PARTS, _GONE)]


class WardenSettings(StrictModel):
    mode: Literal["enforce", "observe"] = Field(
        default="enforce", description="`observe` gives every verdict and leaves the model alone."
    )
    never_exclude: tuple[str | int, ...] = Field(
        default=(), description="Names or node ids of clients that may be bounded, but not excluded."
    )
    baselines: dict[Baseline, Literal["observe", "enforce"]] = Field(
        default={"foolsgold": "observe"}, description="The detectors in front of median-ΔU, in order."
    )
    interval: int = Field(default=3, ge=1, description="ΔT: the rounds that make one vote.")
    literal_delta: float | None = Field(
        default=None, gt=0, description="δ_u. When set, the paper's literal detector judges alone."
    )
    size_audit: bool = Field(default=True, description="Check reported sizes against the updates.")
    fixed_steps: bool = Field(
        default=False, description="All clients take equally many steps, whatever their size."
    )
    same_training: bool = Field(
        default=False, description="All clients were told which epochs, batch size and rate to use."
    )
    size_cap: bool = Field(default=True, description="Let the largest fifth hold at most half the weight.")
    without: tuple[Part, ...] = Field(default=(), description="Parts of the defence to switch off.")
    buffers: tuple[str, ...] = Field(
        default=(), description="Patterns for more array keys that are statistics, not weights."
    )

    @field_validator("without")
    @classmethod
    def _still_there(cls, parts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(part for part in parts if part in PARTS)

    def has(self, part: Part) -> bool:
        """Whether `part` is on. The literal detector comes with none of them."""
        return not self.literal_delta and part not in self.without
