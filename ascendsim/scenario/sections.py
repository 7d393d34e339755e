"""This module holds what the sections of our YAML formats have in common."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from ascendsim.scenario import flags


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _flags(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | str | None):
        raise ValueError("it should be a mapping of flags to values, or one string of flags")
    return flags.normalise(value)


Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Number = BeforeValidator(_no_boolean)
Count = Annotated[int, Field(ge=0), Number]
Positive = Annotated[int, Field(ge=1), Number]
Seconds = Annotated[float, Field(ge=0, le=86_400, allow_inf_nan=False), Number]
Share = Annotated[float, Field(ge=0, le=1), Number]
Name = Annotated[Text, Field(min_length=1, max_length=200)]
Flags = Annotated[dict[str, Any], BeforeValidator(_flags), WithJsonSchema({"type": ["object", "string"]})]
Environment = dict[Annotated[str, Field(pattern=r"^[^=]+$")], Text | None]


class Section(BaseModel):
    """A section is a mapping in one of our YAML formats. It refuses unknown keys, and null means the default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        """Treat null as the default. A key whose lines are all commented out reads as null."""
        if not isinstance(data, dict):
            return {} if data is None else data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
