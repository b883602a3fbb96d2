"""Reading TOML files into frozen settings, with every fault named."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from glaucofed_common.errors import InputError, suggest


def check_name(name: str) -> str:
    """Names of sites, tasks and devices become folders and topics, so they are kept plain."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f"{name!r} is not a usable name: use up to 64 letters, digits, '-' and '_'")
    return name


Name = Annotated[str, AfterValidator(check_name)]


class Strict(BaseModel):
    """Frozen settings that refuse an unknown key, and name the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _name_unknown_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(data)
        except ValidationError as error:
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            faults: list[Any] = [
                {"type": PydanticCustomError("fault", "{text}", {"text": _describe(fault, keys)}), "loc": fault["loc"]}
                for fault in error.errors()
                if not _emptied(fault)
            ]
            raise ValidationError.from_exception_data(cls.__name__, faults) from None


def _emptied(fault: ErrorDetails) -> bool:
    """A list that is too short only because its items were refused, each with a fault of its own."""
    return fault["type"] == "too_short" and len(fault["input"]) >= fault["ctx"]["min_length"]


def _describe(fault: ErrorDetails, keys: list[str]) -> str:
    if fault["type"] == "extra_forbidden":
        return f"unknown key; {suggest(str(fault['loc'][-1]), keys)}"
    if fault["type"] == "missing":
        return "this key is required"
    if fault["type"] == "literal_error":
        valid = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
        if valid:
            return f"{fault['input']!r} is not known; {suggest(str(fault['input']), valid)}"
    return _text(fault)


def _text(fault: ErrorDetails) -> str:
    return fault["msg"].removeprefix("Value error, ")


Settings = TypeVar("Settings", bound=BaseModel)


def parse(kind: type[Settings], data: Mapping[str, Any], where: object) -> Settings:
    """Validate `data`. The error has one line per fault, each starting with `where` and the key."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        lines = [": ".join(filter(None, [str(where), _key(fault["loc"]), _text(fault)])) for fault in error.errors()]
        raise InputError("\n".join(lines)) from None


def _key(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not a UTF-8 text file; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def load(kind: type[Settings], path: Path) -> Settings:
    return parse(kind, read_toml(path), path)
