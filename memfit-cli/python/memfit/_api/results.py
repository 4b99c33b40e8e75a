"""Answers. Each has the fields of its command's JSON, and shows as that command's text, or in a notebook as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NoReturn, Optional

from .program import Error, Reply

Verdict = Optional[Literal["fits", "tight", "does_not_fit", "unknown"]]
Cause = Literal["gpu_oom", "host_oom", "shm_exhausted", "maybe_oom", "not_oom"]


class Result:
    def __init__(self, reply: Reply | None) -> None:
        self._reply = reply

    def _answer(self) -> Reply:
        if self._reply is None:
            raise Error("the run has its figures when its block has ended; read them after the with statement")
        return self._reply

    @property
    def json(self) -> dict[str, Any]:
        """All the fields, as `--json` prints them."""
        return self._answer().json

    def __repr__(self) -> str:
        return self._reply.text if self._reply else "<a run that is being tracked>"

    def _repr_html_(self) -> str | None:
        return self._reply.html if self._reply else None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(self._reply.json if self._reply else ())]

    # A type checker that saw this would take any misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name not in self.json:
                raise AttributeError(f"this {type(self).__name__} has no {name!r}; its .json has all that it does")
            return self.json[name]


class _Judged(Result):
    verdict: Verdict
    required_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    overhead_bytes: int
    headroom_bytes: int | None
    host_bytes: int | None
    gpu: dict[str, Any]
    smallest_gpus: list[dict[str, Any]] | None
    assumed: list[str]
    notes: list[str]

    @property
    def fits(self) -> bool:
        """Only if the verdict is `fits`: not for `tight` or `unknown`, nor with no card to judge by."""
        return self.verdict == "fits"

    def __bool__(self) -> NoReturn:
        raise TypeError("an answer would be true even if the job does not fit; test its .fits or .verdict")


class Estimate(_Judged):
    """What `estimate` returns."""

    max_batch: int | None
    recommended_batch: int | None
    max_seq: int | None
    recommended_seq: int | None
    params: int
    trainable_params: int
    breakdown: dict[str, int]
    advice: list[dict[str, Any]] | None
    not_modelled: list[dict[str, Any]]
    lower_bound: bool
    trainer: str | None
    job: dict[str, Any]
    cache_bytes: int | None
    serving: dict[str, Any] | None
    command: list[str] | None


class Rehearsal(_Judged):
    """What `rehearse` returns."""

    doubt: dict[str, Any] | None
    phases: list[dict[str, Any]]
    not_reached: list[str]
    live: list[dict[str, Any]]
    advice: list[dict[str, Any]]
    steps: int


class Search(Result):
    """What `search` returns. `batch` is None if nothing fits."""

    batch: int | None
    accumulate: int | None
    limited_by: str | None
    trials: list[dict[str, Any]]


class Run(Result):
    """What a block under `track` used. What was not measured is None."""

    seconds: float
    host_peak_bytes: int | None
    gpu_peak_bytes: int | None
    gpu_reserved_peak_bytes: int | None
    gpu_driver_peak_bytes: int | None
    stages: list[dict[str, Any]]
    last_stage: str | None
    alerts: list[dict[str, Any]]
    exception: str | None
    cause: Cause | None


class Machine(Result):
    """What `probe` returns."""

    host: dict[str, Any]
    gpus: list[dict[str, Any]]
    unreadable: str | None
    notes: list[str]


class Diagnosis(Result):
    """What `diagnose` returns."""

    cause: Cause
    reason: str
    line: str | None
    requested_bytes: int | None
    remedies: list[str]
    smaller_batch_may_help: bool
    is_worth_retrying: bool
