"""What the generated wire types are built on."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer


def _read_duration(value: object) -> object:
    return float(value[:-1]) if isinstance(value, str) and value.endswith("s") else value


Duration = Annotated[
    timedelta,
    BeforeValidator(_read_duration),
    PlainSerializer(lambda span: f"{span.total_seconds():.6f}s", when_used="json"),
]


def span(time: timedelta | float | None) -> timedelta | None:
    """A number counts as seconds."""
    if not isinstance(time, timedelta | float | int | None):
        raise TypeError(f"a time is a timedelta or a number of seconds, and not {time!r}")
    return time if time is None or isinstance(time, timedelta) else timedelta(seconds=time)


class Message(BaseModel):
    model_config = ConfigDict(
        defer_build=True, protected_namespaces=(), ser_json_bytes="base64", val_json_bytes="base64"
    )


Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    name: str
    request: type[Request]
    response: type[Response]
