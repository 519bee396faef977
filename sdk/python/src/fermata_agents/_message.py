"""What the generated wire types are built on."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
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


def moment(time: datetime | None) -> datetime | None:
    """One with no time zone counts as local."""
    if not isinstance(time, datetime | None):
        raise TypeError(f"a point in time is a datetime, and not {time!r}")
    return time and time.astimezone(timezone.utc)


def micros(dollars: float | None) -> int:
    """To the runner zero means no cap, so no amount may round to that."""
    if dollars is not None and not 1e-6 <= dollars <= 1e9:
        raise ValueError(f"max_cost is a number of US dollars above zero, and not {dollars!r}")
    return round((dollars or 0) * 1_000_000)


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
