"""How a simulated client behaves. Only that client ever sees these settings."""

from typing import Any, Literal

from pydantic import Field, model_validator

from fedwarden.strict import StrictModel

Kind = Literal[
    "honest",
    "overstating",
    "free-rider",
    "blended",
    "static",
    "sleeper",
    "on-off",
    "constant",
    "flip-all",
    "flip-some",
    "clean-label",
    "sign-flip",
    "noise",
    "backdoor",
]
Schedule = Literal["none", "linear", "sqrt", "exponential"]

_PRESETS: dict[str, dict[str, Any]] = {
    "blended": {"g": "linear"},
    "sleeper": {"start": 16},
    "on-off": {"period": 3},
    "overstating": {"factor": 10},
}


class BehaviourSettings(StrictModel):
    """A behaviour. As text it is `kind` or `kind:key=value:key=value`, such as `overstating:factor=2`."""

    kind: Kind = "honest"
    g: Schedule = Field(default="none", description="How the honest share g(t) falls from 1 to 0.")
    ramp: int = Field(default=20, ge=1, description="The rounds that g(t) takes to fall.")
    start: int = Field(default=1, ge=1, description="The first round of the attack.")
    period: int = Field(default=0, ge=0, description="Attack for this many rounds, then rest as long.")
    stop: int | None = Field(default=None, ge=1, description="The first round of lasting honesty.")
    strength: float | None = Field(default=None, gt=0, description="Scales the poisoned update.")
    factor: float = Field(default=1, ge=1, le=1e6, description="M: reported size over true size.")
    method: Literal["simple", "batch", "augment", "rescale"] = Field(
        default="simple", description="How an overstater backs its claim."
    )
    ride: Literal["zero", "noise", "delta"] = Field(default="delta", description="What a free-rider sends.")

    @model_validator(mode="before")
    @classmethod
    def _from_text_and_presets(cls, given: Any) -> Any:
        if isinstance(given, str):
            kind, *options = (part.strip() for part in given.split(":"))
            pairs = (option.partition("=") for option in options)
            given = {"kind": kind} | {key.strip(): value.strip() for key, _, value in pairs}
        if isinstance(given, dict):
            return _PRESETS.get(str(given.get("kind")), {}) | given
        return given

    @property
    def poisons(self) -> bool:
        return self.kind not in ("honest", "overstating", "free-rider")

    def is_active(self, round: int) -> bool:
        age = round - self.start
        resting = self.period and age // self.period % 2
        return not (age < 0 or resting or (self.stop and round >= self.stop))
