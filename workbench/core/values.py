"""Settings as values: frozen, serialisable, strict about their keys, and hashed by content."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from . import dependencies, limits
from .errors import InputError, suggest


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From a function's keyword arguments, with a config's error messages."""
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError(explain(error, whole="the options")) from error

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        """The mapping that a short spelling, such as a bare path, stands for."""
        return shorthand

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        given = cls._expand(given)
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return given

    @model_validator(mode="after")
    def _sane_numbers(self) -> Self:
        # What the options of a user's analysis mean is the user's to say.
        if type(self).__module__.startswith(f"{__name__.partition('.')[0]}."):
            for key in self.model_fields_set - {"seed"}:
                if _is_huge(getattr(self, key)):
                    raise ValueError(
                        f"`{key}` is past {limits.WHOLE_NUMBER:,}, the limit for a whole number. "
                        "Give a smaller one, or leave it out."
                    )
        return self


def _is_huge(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_huge, value))
    return isinstance(value, int) and abs(value) > limits.WHOLE_NUMBER


class PathValue(Value):
    """One with a `path`, which may be given bare."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        return {"path": shorthand} if isinstance(shorthand, str | Path) else shorthand


def explain(error: ValidationError, place: str = "", whole: str = "the config") -> str:
    """The first of pydantic's complaints, as one sentence about the key that is at fault."""
    first = error.errors()[0]
    key = ".".join(str(part) for part in (place, *first["loc"]) if part != "")
    if first["type"] == "missing":
        return f"`{key}` is missing. Add it."
    if first["type"] == "value_error":
        cause = first["msg"].removeprefix("Value error, ")
        return f"In {f'`{key}`' if key else whole}: {cause}{'' if cause[-1] in '.?' else '.'}"
    wanted = {
        "model_type": "should be a mapping, such as {key: value}",
        "tuple_type": "should be a list",
    }
    if first["type"] == "less_than_equal" and (most := first["ctx"]["le"]) >= 1000:
        wanted["less_than_equal"] = f"the limit is {most:,.0f}. Give a smaller number"
    advice = wanted.get(first["type"], first["msg"].removeprefix("Input "))
    return f"`{key}` is {first['input']!r:.80}, and {advice[0].lower()}{advice[1:]}."


def listed(given: Any) -> Any:
    """Lets one item stand for a list of it."""
    is_one = isinstance(given, str | dict | BaseModel) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)


def beside_config(path: str | Path, info: ValidationInfo) -> Path:
    """A path made absolute: from the config's folder, or else from the working directory."""
    folder = (info.context or {}).get("folder", Path())
    named = folder / Path(path).expanduser()
    if path:
        dependencies.on_path(named)
    return named.resolve()


ConfigPath = Annotated[Path, AfterValidator(beside_config)]


def digest(*parts: Any) -> str:
    """A hash of content that is the same on every machine and in every process."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        # Without defaults, so that a new option does not rename what was computed before it.
        return value.model_dump(mode="json", exclude_defaults=True)
    return value.tolist()
