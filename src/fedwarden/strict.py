"""The base of every settings model."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fedwarden.errors import FedwardenError


class StrictModel(BaseModel):
    """Immutable settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Any, source: str) -> Self:
        """Validate `values`, naming `source` and each bad key in the error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise FedwardenError(f"{source}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key {key!r}")
        elif key and problem["type"] != "missing":
            problems.append(f"{key} = {problem['input']!r:.80}: {problem['msg']}")
        else:
            problems.append(f"{key}: {problem['msg']}" if key else problem["msg"])
    return "; ".join(problems)
