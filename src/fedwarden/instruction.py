"""What the server asks of a hospital in one round, and the names of the records in a message."""

from flwr.app import ConfigRecord
from pydantic import Field, ValidationError

from fedwarden.errors import FedwardenError
from fedwarden.settings import SiteSettings
from fedwarden.strict import StrictModel, explain
from fedwarden.training_settings import TrainingSettings

INSTRUCTION_FORMAT = 1
ARRAYS, CONFIG, METRICS = "arrays", "config", "metrics"
SIZE = "num-examples"
PROXIMAL_MU = "proximal-mu"
"""Flower's FedProx adds it to the config."""
_KEY = "instruction"
_LONGEST = 4096


class Instruction(StrictModel):
    format: int = Field(default=INSTRUCTION_FORMAT, ge=INSTRUCTION_FORMAT, le=INSTRUCTION_FORMAT)
    task: str
    """Only compared with the hospital's own choice, never imported."""
    edition: int = Field(default=1, ge=1, lt=2**31)
    round: int = Field(ge=1, lt=2**31)
    rounds: int = Field(ge=1, lt=2**31)
    seed: int = Field(ge=0, lt=2**63)
    training: TrainingSettings

    def as_config(self) -> ConfigRecord:
        # Release 0.3 refuses the key, and should do so only where it cannot follow.
        return ConfigRecord({_KEY: self.model_dump_json(exclude={"edition"} if self.edition == 1 else None)})


def accept(config: ConfigRecord | None, site: SiteSettings) -> Instruction:
    """The instruction in `config`, if this hospital is willing to follow it."""
    text = config.get(_KEY) if config else None
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise FedwardenError("the server's message holds no fedwarden instruction")
    try:
        instruction = Instruction.model_validate_json(text)
    except ValidationError as error:
        raise FedwardenError(f"the server's instruction is not valid: {explain(error):.300}") from None
    if instruction.task != site.task:
        raise FedwardenError(
            f"the server asks for task {instruction.task!r:.80}, but this hospital runs {site.task!r}"
        )
    for name in ("epochs", "steps", "batch_size"):
        asked, most = getattr(instruction.training, name), getattr(site, f"max_{name}")
        if asked > most:
            raise FedwardenError(f"the server asks for {name} = {asked}, but max_{name} here is {most}")
    return instruction
