"""Functions as tools."""

import functools
import inspect
import threading
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, Literal, ParamSpec, TypeVar, overload

import docstring_parser
from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import DecimalSchema
from typing_extensions import Unpack

from . import _json, wire
from ._message import span

P = ParamSpec("P")
R = TypeVar("R")

IF_UNKNOWN: dict[str, wire.IfUnknown] = {
    "report": "IF_UNKNOWN_REPORT",
    "retry": "IF_UNKNOWN_RETRY",
    "ask": "IF_UNKNOWN_ASK",
}


@dataclass(frozen=True)
class Call:
    """One call of a tool. A parameter of this type gets it, and the model does not see that."""

    idempotency_key: str = ""
    """The same in each attempt. Pass it on to whatever the tool pays or sends with."""
    session_id: str = ""
    run_id: str = ""
    tenant: str = ""
    attempt: int = 1
    context: dict[str, Any] = field(default_factory=dict)
    """The caller's own data for the run."""
    traceparent: str = ""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set once the result is no longer wanted. An async function is also cancelled."""


@dataclass(frozen=True)
class Result:
    """For a tool that gives images, or reports an error without raising one."""

    text: str = ""
    attachments: Sequence[wire.Attachment] = ()
    is_error: bool = False


class ForModels(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        """A title would only repeat the name."""
        return False

    def decimal_schema(self, schema: DecimalSchema) -> dict[str, Any]:
        """Pydantic would take a string too, which a condition on the number cannot judge."""
        either = super().decimal_schema(schema)
        return next((it for it in either.get("anyOf", []) if it["type"] == "number"), either)


class Tool(Generic[P, R]):
    """A function that an agent can call. It can still be called as the function it was."""

    def __init__(
        self, function: Callable[P, R], declared: wire.WorkerTool, rules: Sequence[wire.Rule]
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.name = declared.name or getattr(function, "__name__", "")
        if not self.name:
            raise TypeError(f"{function!r} has no name: give tool() one as `name`")
        self.rules = [rule.model_copy(update={"tool": self.name}) for rule in rules]
        docs = docstring_parser.parse(inspect.getdoc(function) or "")
        self._parameters = _parameters_of(function)
        self._names = [name for name, (kind, _) in self._parameters.items() if kind is not Call]
        about = {it.arg_name: it.description for it in docs.params}
        # Fields go by number, since a parameter's name may be one that Pydantic keeps for itself.
        fields: dict[str, Any] = {}
        for number, name in enumerate(self._names):
            kind, default = self._parameters[name]
            described = (
                Field(alias=name, description=about[name]) if about.get(name) else Field(alias=name)
            )
            fields[f"f{number}"] = (typing.Annotated[kind, described], default)
        self._model = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = self._model.model_json_schema(schema_generator=ForModels)
        del schema["title"]
        self.declared = declared.model_copy(
            update={
                "name": self.name,
                "description": declared.description or (docs.description or "").strip(),
                "parameters_json": _json.dumps(schema),
            }
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def invoke(self, arguments_json: str, call: Call) -> R:
        """Calls the function with a model's arguments, converted to its types."""
        # Even a strict model must take a date or an enum as JSON writes it.
        values = self._model.model_validate(_json.loads(arguments_json), strict=False)
        given = {name: getattr(values, f"f{number}") for number, name in enumerate(self._names)}
        function: Callable[..., R] = self.function
        return function(**{name: given.get(name, call) for name in self._parameters})


def _parameters_of(function: Callable[..., object]) -> dict[str, tuple[Any, Any]]:
    """Each parameter's type and default."""
    name = getattr(function, "__name__", "the function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator, and a tool gives one result")
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise TypeError(f"a type hint of {name} is not known in its module: {error}") from error
    parameters = {}
    for it in signature.parameters.values():
        if it.kind not in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY):
            raise TypeError(f"a model gives arguments by name, so {name} cannot take `{it}`")
        if it.name == "self" and it.annotation is it.empty:
            raise TypeError(f"{name} needs its object: write tool(an_object.{name})")
        kind = Any if it.annotation is it.empty else it.annotation
        bare = typing.get_args(kind)[0] if typing.get_origin(kind) is typing.Annotated else kind
        kind = Call if bare in (Call, Call | None) else kind
        parameters[it.name] = (kind, ... if it.default is it.empty else it.default)
    return parameters


class Options(typing.TypedDict, total=False):
    ask: bool | str
    """True, the default, always asks a person, and False never. A CEL condition asks if true."""
    deny: str
    """A CEL condition under which the call is refused unasked."""
    approvers: Sequence[str]
    quorum: int
    expires_after: timedelta | float
    rememberable: bool
    summary: str
    """One sentence for approvers, such as "Refund {args.amount} EUR"."""
    if_unknown: Literal["report", "retry", "ask"]
    """What follows if this process is lost during the call. Default: "report"."""
    timeout: timedelta | float
    """Default: 10 minutes."""
    parallel: bool
    """With False, a session's calls go one at a time."""
    name: str
    description: str


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None, /, **options: Unpack[Options]
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Makes a function a tool. Its schema comes from the type hints and the docstring."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"tool() has no option {', '.join(sorted(unknown))}")
    if options.get("if_unknown", "report") not in IF_UNKNOWN:
        raise ValueError(f"if_unknown is one of {', '.join(IF_UNKNOWN)}")
    declared = wire.WorkerTool(
        name=options.get("name", ""),
        description=options.get("description", ""),
        if_unknown=IF_UNKNOWN[options.get("if_unknown", "report")],
        timeout=span(options.get("timeout")),
        sequential=not options.get("parallel", True),
    )
    rules = _rules(options)
    if function is None:
        return lambda function: Tool(function, declared, rules)
    if not callable(function):
        raise TypeError('give a condition by its name: @tool(ask="...")')
    return Tool(function, declared, rules)


def _rules(options: Options) -> list[wire.Rule]:
    ask, deny = options.get("ask", True), options.get("deny")
    if not isinstance(ask, bool | str) or ask == "":
        raise TypeError('ask is True, False, or a CEL condition such as "args.amount > 100"')
    if not isinstance(deny, str | None):
        raise TypeError('deny is a CEL condition, such as "args.amount > 5000" or "true"')
    asking = wire.Rule(
        action="ACTION_ASK",
        approvers=options.get("approvers", []),  # type: ignore[arg-type]
        quorum=options.get("quorum", 0),
        expires_after=span(options.get("expires_after")),
        rememberable=options.get("rememberable", False),
        summary=options.get("summary", ""),
    )
    if ask is False and asking != wire.Rule(action="ACTION_ASK"):
        raise ValueError("with ask=False, nobody approves: leave the approval's options out")
    asking.when = ask if isinstance(ask, str) else ""
    return [
        *([wire.Rule(action="ACTION_DENY", when=deny)] if deny else []),
        *([asking] if ask else []),
        *([] if ask is True else [wire.Rule(action="ACTION_ALLOW")]),
    ]
