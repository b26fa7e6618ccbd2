"""The kinds of value in a pipeline or platform file, each with the message for a wrong one."""

import json
import keyword
import re
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    create_model,
    model_validator,
)

from slotwise.common.errors import UsageError
from slotwise.common.files import check_encoding
from slotwise.compat.cron import wall_times
from slotwise.engine.options import SHARED
from slotwise.pipelines.language.document import Scalar, is_null
from slotwise.pipelines.language.problems import Invalid, closest
from slotwise.values.references import BARE, sole_expression

CRON = 'Write five fields, minute hour day month weekday, in quotes: "0 2 * * *" is 02:00 every day.'
# The flow's own parameter, and those that Prefect takes out of a call.
RESERVED = ("notify", "return_state", "wait_for", "self", "model_config")
UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """A known key with no value is as good as left out."""
        if not isinstance(given, dict):
            return {} if given is None else given
        return {
            key: value for key, value in given.items() if not (key in cls.model_fields and is_null(value))
        }


def matching(pattern: str | re.Pattern[str], kind: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise Invalid(f"{text[:80]!r} is not {kind}", remedy)
        return text

    return AfterValidator(check)


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def typed(value: Any, nested: bool = False) -> Any:
    """A service's parameter is text, but inside a list or mapping a plain JSON number or word is that."""
    if isinstance(value, dict):
        return {key: typed(inner, True) for key, inner in value.items()}
    if isinstance(value, list):
        return [typed(inner, True) for inner in value]
    if nested and isinstance(value, Scalar) and value.plain and value[-1] not in "Ny":  # NaN, Infinity
        with suppress(ValueError):
            if json.dumps(parsed := json.loads(value)) == value:
                return parsed
    return None if value is None else str(value)


def _seconds(value: object) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", str(value).lower())
    if not match or not 0 < (seconds := float(match[1]) * UNITS[match[2]]) < 1e9:
        raise Invalid(
            f"{str(value)[:80]!r} is not a length of time", "Write seconds above 0, or such as 90s, 30m, 2h."
        )
    return seconds


def _deadline(value: object) -> str | float:
    if found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:[0-5]\d)?", str(value)):
        return f"{found[1]:0>2}:{found[2]}{found[3] or ':00'}"
    # A bare number, such as 0600, could be meant as either.
    with suppress(Invalid):
        if str(value)[-1:].isalpha():
            return _seconds(value)
    raise Invalid(
        f"{str(value)[:80]!r} is not a time of day, nor a length of time",
        'Write such as "06:00", or 4h for that long after the tick.',
    )


def _cron(text: str) -> str:
    text = " ".join(text.split())
    fields, what = text.split(), f"{text[:80]!r} is not a valid cron string"
    if re.search(r"\b[rh]\b", text, re.I):
        raise Invalid(f"{what}: Prefect takes no random or hashed field", CRON)
    try:
        next(wall_times(text, datetime(2000, 1, 1)))
    except ValueError as error:
        raise Invalid(f"{what}: {str(error)[:200].rstrip('.')}", CRON) from None
    if fields[5:6] == ["*"]:
        # Quartz, Spring and Azure Functions put the seconds first.
        what = f"the cron string {text[:80]!r} ticks every second, because Prefect reads the seconds last"
        raise Invalid(what, f"{CRON} If every second is meant, write 0-59.")
    if fields[6:] not in ([], ["*"]):
        what = f"the cron string {text[:80]!r} names years, so its first or last run has no neighbouring tick"
        raise Invalid(what, "Leave the year out, and give the schedule a `start` and an `end`.")
    return text


def _encoding(name: str) -> str:
    try:
        check_encoding(name)
    except UsageError as error:
        raise Invalid(f"{name[:80]!r} is not a text encoding", error.remedy) from None
    return name


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime", "Factory"}


def _zone(text: str) -> str:
    if text not in _zones():
        close = closest(text, _zones()) or next((z for z in sorted(_zones()) if z.endswith(f"/{text}")), None)
        remedy = f"Did you mean {close!r}?" if close else "Write one such as Europe/Paris or UTC."
        raise Invalid(f"{text[:80]!r} is not a time zone", remedy)
    return text


def _parameter(name: str) -> str:
    if keyword.iskeyword(name) or name in RESERVED:
        raise Invalid(f"{name!r} cannot name a parameter", f"Choose another, such as {name}_value.")
    return name


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise Invalid(
            f"this is not a regular expression: {error}", "Write one such as '[a-z][a-z0-9-]*'."
        ) from None
    return text


def _moment(text: str) -> str:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(f"{text[:80]!r} is not a date", "Write 2026-01-31, or 2026-01-31T06:00.") from None
    return text


def _condition(text: str) -> str:
    if sole_expression(text.strip()) is None:
        raise Invalid(
            "this must be one expression, with no { } inside", "Write such as ${{ output | length > 0 }}."
        )
    return text.strip()


def _item(value: object) -> object:
    return {BARE: value} if isinstance(value, str) else value


def _file_or_list(value: object, as_list: ValidatorFunctionWrapHandler) -> object:
    return str(value) if isinstance(value, str) else as_list(value)


def pairs(value: object) -> object:
    """A mapping, which may be written as the command takes it: a list of KEY=VALUE."""
    if not isinstance(value, list) or not all(isinstance(text, str) and "=" in text for text in value):
        return value
    if len(pairs := dict(text.split("=", 1) for text in value)) < len(value):
        raise Invalid("a name is given twice", "Keep one of them.")
    return pairs


def schema(*types: str, **more: object) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types) if len(types) > 1 else types[0], **more})


# An editor reads `1.10` and `true` as a number and a truth value, and must not flag them.
Text = Annotated[str, schema("string", "number", "boolean")]
Word = Annotated[str, Field(min_length=1), schema("string", "number")]
Name = Annotated[
    Word,
    matching(
        r"[^\W_][\w.-]{0,62}",
        "a valid name",
        "Use up to 63 letters, digits, '-', '_' and '.', starting with a letter or digit.",
    ),
]
ParameterName = Annotated[
    str,
    matching(
        r"[a-z][A-Za-z0-9_]*", "a valid name", "Use letters, digits and '_', starting with a small letter."
    ),
    AfterValidator(_parameter),
]
Notify = Annotated[
    str, matching(r"[a-z0-9-]+/[a-z0-9-]+", "a block", "Write TYPE/NAME, such as slack-webhook/alerts.")
]
Seconds = Annotated[float, BeforeValidator(_seconds), schema("number", "string")]
Deadline = Annotated[str | float, BeforeValidator(_deadline), schema("string")]
Cron = Annotated[str, AfterValidator(_cron)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Zone = Annotated[str, AfterValidator(_zone)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Value = Annotated[Any, BeforeValidator(lambda value: typed(value))]
# A value in which a plain JSON number, true, false or null is that, and not text.
Nested = Annotated[Any, BeforeValidator(lambda value: typed(value, nested=True))]
Moment = Annotated[str, AfterValidator(_moment)]
Condition = Annotated[str, AfterValidator(_condition)]
Words = Annotated[list[Word], BeforeValidator(listed, json_schema_input_type=list[Word] | Word)]
Item = Annotated[dict[str, Value], BeforeValidator(_item)]
# A list of items, the name of a file, or an expression that gives either.
Items = Annotated[list[Item], WrapValidator(_file_or_list), schema("array", "string")]
Param = Annotated[dict[str, Value], BeforeValidator(pairs), schema("object", "array")]

# The shared options that YAML spells in a way of its own.
_SPELLINGS = {
    "param": Param,
    "items": Items,
    "timeout": Seconds,
    "key": Words,
    "notify": Notify,
    "encoding": Encoding,
}


def shared_keys(*names: str) -> type[Model]:
    """A model with an optional key for each of these shared options."""
    fields: dict[str, Any] = {}
    for name in names:
        kind, description, limits = SHARED[name]
        if limits:
            kind = Annotated[kind, Field(ge=limits.low, le=limits.high)]
        kind = _SPELLINGS.get(name, Word if kind == str | None else kind)
        fields[name] = (kind | None, Field(default=None, description=description))
    return create_model("SharedKeys", __base__=Model, **fields)
