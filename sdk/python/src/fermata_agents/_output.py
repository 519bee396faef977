"""A run's answer as a typed value."""

from collections.abc import Mapping
from typing import Any, Generic

from pydantic import SkipValidation, TypeAdapter
from typing_extensions import TypeVar

from . import _json, wire
from ._tool import ForModels

T = TypeVar("T", default=Any)

Output = type[T] | Mapping[str, Any] | None
"""Any type that Pydantic knows, or a JSON Schema."""


class Finished(wire.RunFinished, Generic[T]):
    output: SkipValidation[T]
    """The answer as the run's `output` type, or else as plain JSON. None if it has no schema."""


def schema_json(output: Output[Any]) -> str:
    if output is None or isinstance(output, Mapping):
        return "" if output is None else _json.dumps(output)
    return _json.dumps(TypeAdapter(output).json_schema(schema_generator=ForModels))


def typed(finished: wire.RunFinished, output: Output[T]) -> Finished[T]:
    value = _json.loads(finished.output_json or "null")
    if finished.output_json and output is not None and not isinstance(output, Mapping):
        # Even a strict model must take a date or an enum as JSON writes it.
        value = TypeAdapter(output).validate_python(value, strict=False)
    return Finished.model_construct(None, **vars(finished), output=value)
