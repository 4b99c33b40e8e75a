"""What the policy needs to know of each service. Each module has the four functions of `Service`."""

from __future__ import annotations

from typing import Protocol

from ..messages import Request, Response
from . import clearml, comet, gcs, hub, mlflow, other, s3


class Service(Protocol):
    def claims(self, request: Request) -> bool:
        """Whether the request is for this service. Any host can run one, so the host says nothing."""

    def is_read(self, request: Request) -> bool:
        """Whether it changes nothing. A name that the user chose must never count as a verb."""

    def mock_write(self, request: Request) -> Response:
        """A success that the client accepts. What may be read back goes into the store."""

    def mock_read(self, request: Request) -> Response | None:
        """The answer to a read, if something that was mocked changes it."""


_SERVICES: list[Service] = [s3, gcs, hub, mlflow, comet, clearml, other]


def of(request: Request) -> Service:
    return next(service for service in _SERVICES if service.claims(request))
