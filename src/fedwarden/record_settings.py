"""How a hospital's ECG files are read, where the files cannot say."""

import re

from pydantic import Field, field_validator

from fedwarden.strict import StrictModel


class RecordSettings(StrictModel):
    channel: str | None = Field(
        default=None, description="The channel to read: its name, or its number from 0."
    )
    annotator: str | None = Field(
        default=None, pattern=r"^\.?\w+$", description="The suffix of the label files."
    )
    assume_sinus: bool = Field(default=False, description="Whatever is not marked otherwise is sinus rhythm.")
    labels: str | None = Field(default=None, description="The table of diagnoses and patients.")
    patient: str | None = Field(default=None, description="A regular expression: the patient in a path.")

    @field_validator("channel", mode="before")
    @classmethod
    def _as_text(cls, given: object) -> object:
        return str(given) if isinstance(given, int) else given

    @field_validator("patient")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    def records(self) -> "RecordSettings":
        """These alone, out of settings that hold more."""
        return RecordSettings(**{name: getattr(self, name) for name in RecordSettings.model_fields})
