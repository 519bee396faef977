"""JSON in which every number keeps all its digits."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def loads(text: str) -> Any:  # noqa: ANN401
    """A fraction is a float if that holds it exactly, and else a Decimal."""
    return json.loads(text, parse_float=_fraction)


class _Written(float):
    """Pydantic makes a Decimal from a float's text, so 19.90 keeps its zero."""

    digits: str

    def __str__(self) -> str:
        return self.digits


def _fraction(digits: str) -> float | Decimal:
    near = _Written(digits)
    near.digits = digits
    if repr(near) == digits:
        return float(near)
    return near if Decimal(repr(near)) == Decimal(digits) else Decimal(digits)


def dumps(value: object) -> str:
    """A Decimal is written as a number, where Pydantic would quote it."""
    if isinstance(value, BaseModel):
        return dumps(value.model_dump(by_alias=True))
    if isinstance(value, _Written) or (isinstance(value, Decimal) and value.is_finite()):
        return str(value)
    if isinstance(value, Mapping):
        members = (f"{dumps(str(key))}:{dumps(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(dumps, value)) + "]"
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=to_jsonable_python)
