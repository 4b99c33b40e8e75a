"""Keeps a trial or a rehearsal from changing anything on a server.

`transports` shows every HTTP request to `policy`, which lets reads go out and blocks the rest.
`services` makes up the answers that each client needs to carry on, and `native` handles the clients
that do not send through Python. Nothing is loaded until the job imports a client.
"""

from __future__ import annotations

import sys

from .. import _channel
from .._imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# After the module on the left is imported, it is passed to the function on the right.
PATCHES = {
    "http.client": "transports.http_client:patch",
    "httpcore": "transports.httpcore:patch",
    "httpcore2": "transports.httpcore:patch",
    "aiohttp": "transports.aiohttp:patch",
    "hf_xet": "native.xet:patch",
    "pyarrow.fs": "native.arrow:patch",
    "wandb.sdk.wandb_settings": "native.wandb:keep_runs_offline",
    "wandb.sdk.lib.service.service_connection": "native.wandb:block_api_writes",
    "wandb.sdk.wandb_run": "native.wandb:name_runs",
    "wandb": "native.wandb:mock_artifacts",
    "boto3.s3.transfer": "native.switches:boto3_without_crt",
    "gcsfs.core": "native.switches:gcsfs_without_grpc",
    "neptune.metadata_containers": "native.switches:neptune",
    "neptune_scale.api.run": "native.switches:neptune_scale",
    "swanlab": "native.switches:swanlab",
}


def install() -> None:
    """Called as Python starts."""
    for name, patch in PATCHES.items():
        if name in sys.modules:  # A .pth file runs before the hook does.
            _applying(patch)(sys.modules[name])
        else:
            after_import(name, _applying(patch))


def _applying(patch: str) -> Callable[[Any], None]:
    def apply(module: Any) -> None:
        ours, function = patch.split(":")
        try:
            getattr(__import__(f"{__name__}.{ours}", fromlist=[function]), function)(module)
        except Exception as error:
            package = module.__name__.partition(".")[0]
            _channel.report(note=f"this version of {package} may write to its server ({type(error).__name__})")

    return apply
