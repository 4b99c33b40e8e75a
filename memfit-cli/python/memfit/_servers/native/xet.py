"""hf_xet uploads from Rust. Its uploads are kept in the store instead, and its downloads are left alone."""

from __future__ import annotations

import io
from types import SimpleNamespace
from typing import Any, Callable, Iterable

from .. import hosts, store
from ..messages import blocks
from ..services.hub import XET_SERVER


def patch(xet: Any) -> None:
    # Before huggingface_hub used sessions, it asked for a server itself, and passed that on.
    for name in ("upload_files", "upload_bytes"):
        if hasattr(xet, name):
            setattr(xet, name, _uploading(getattr(xet, name)))
    if hasattr(xet, "XetSession"):
        real = xet.XetSession.new_upload_commit

        def new_upload_commit(self: Any, *args: Any, **kwargs: Any) -> Any:
            url = kwargs.get("token_refresh_url") or kwargs.get("endpoint") or next(iter(args), None) or ""
            if hosts.is_allowed_url(url):
                return real(self, *args, **kwargs)
            hosts.note_blocked_url(url)
            return _Commit()

        xet.XetSession.new_upload_commit = new_upload_commit


def _uploading(real: Callable[..., Any]) -> Callable[..., Any]:
    def upload(sources: list[Any], endpoint: str | None, *args: Any, **kwargs: Any) -> Any:
        if endpoint and hosts.is_allowed_url(endpoint):
            return real(sources, endpoint, *args, **kwargs)
        if endpoint and endpoint != XET_SERVER:
            hosts.note_blocked_url(endpoint)
        return [_upload(source).xet_info for source in sources]

    return upload


def _upload(source: Any) -> Any:
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        return _uploaded(blocks(file))


def _uploaded(content: Iterable[bytes]) -> Any:
    """Both the handle of an upload and its result."""
    blob = store.keep(content)
    info = SimpleNamespace(hash=blob["sha256"], sha256=blob["sha256"], file_size=blob["size"], filesize=blob["size"])
    done = SimpleNamespace(xet_info=info)
    done.result = done.try_result = lambda: done
    return done


class _Commit:
    """Mirrors hf_xet's XetUploadCommit."""

    def __enter__(self) -> _Commit:
        return self

    def _nothing(self, *args: Any) -> None:
        pass

    __exit__ = wait_to_finish = abort = _nothing

    def start_upload_file(self, source: Any, *args: Any, **kwargs: Any) -> Any:
        return _upload(source)

    start_upload_bytes = start_upload_file

    def start_upload_stream(self, *args: Any, **kwargs: Any) -> Any:
        file = open(f"{store.folder('drafts')}/{store.new_id()}", "w+b")

        def finish() -> Any:
            with file:
                file.seek(0)
                return _uploaded(blocks(file))

        return SimpleNamespace(write=file.write, finish=finish)
