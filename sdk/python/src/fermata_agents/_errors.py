"""Refusals and failures, each with Fermata's reason."""

from . import wire


class FermataError(Exception):
    """Programs branch on `reason`, such as SESSION_BUSY, and people read `message`."""

    def __init__(self, code: str, reason: str, message: str) -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later. If it was a write, it may have landed."""
        return self.code in ("unavailable", "resource_exhausted")


class RunError(FermataError):
    """A run failed, hit a limit or was cancelled. `finished` has its last text and its usage.

    For a call through a gateway that did not succeed, `reason` is its outcome, such as
    OUTCOME_DENIED or OUTCOME_UNKNOWN.
    """

    def __init__(self, finished: wire.RunFinished) -> None:
        error = finished.error or wire.RunError(reason="CANCELLED", message="the run was cancelled")
        if is_failed_call(finished):
            error = wire.RunError(reason=finished.outcome, message=finished.text)
        super().__init__("aborted", error.reason, error.message)
        self.args = (finished,)
        self.finished = finished


def is_failed_call(finished: wire.RunFinished) -> bool:
    return finished.outcome not in ("OUTCOME_UNSPECIFIED", "OUTCOME_OK")
