"""pyarrow's S3 and GCS file systems are C++, and pandas and Ray use them for s3:// and gs:// paths.

Each is wrapped in a file system that reads from the real one and writes to a local folder.
"""

from __future__ import annotations

import importlib
import os
from typing import Any
from urllib.parse import parse_qs, urlsplit

from .. import hosts, store

fs: Any = importlib.import_module("pyarrow._fs")  # A worker that unpickles a handler may not have it yet.
_HOSTS = {"s3": "s3.amazonaws.com", "gcs": "storage.googleapis.com"}
_Base: Any = fs.FileSystemHandler


def patch(module: Any) -> None:
    real = module.FileSystem

    def from_uri(uri: Any) -> Any:
        system, path = real.from_uri(uri)
        endpoint = parse_qs(urlsplit(str(uri)).query).get("endpoint_override", [None])[0]
        return _guarded(system, endpoint), path

    module.FileSystem = _stand_in(real, from_uri=staticmethod(from_uri))
    for name in ("S3FileSystem", "GcsFileSystem"):
        if name in vars(module):
            setattr(module, name, _remote(getattr(module, name)))


def _remote(real: Any) -> Any:
    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return _guarded(real(*args, **kwargs), kwargs.get("endpoint_override"))

    return _stand_in(real, __new__=new)


def _stand_in(real: Any, **members: Any) -> Any:
    """These types cannot be changed. The subclass counts their instances as its own."""

    class Meta(type):
        def __instancecheck__(cls, value: Any) -> bool:
            if cls is not made:
                return super().__instancecheck__(value)
            handler = getattr(value, "handler", None)
            return isinstance(handler.real if isinstance(handler, _Handler) else value, real)

    made = Meta(real.__name__, (real,), {"__module__": "pyarrow.fs", **members})
    return made


def _guarded(system: Any, endpoint: str | None) -> Any:
    if system.type_name not in _HOSTS:
        return system
    if system.type_name == "s3":
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    url = endpoint or _HOSTS[system.type_name]
    url = url if "://" in url else f"https://{url}"
    return system if hosts.is_allowed_url(url) else fs.PyFileSystem(_Handler(system, url))


class _Handler(_Base):  # type: ignore[misc]
    """Mirrors FileSystemHandler in pyarrow/_fs.pyx. What is deleted can still be read."""

    def __init__(self, real: Any, url: str) -> None:
        self.real, self._url = real, url
        self._local = fs.SubTreeFileSystem(store.folder("arrow", real.type_name), fs.LocalFileSystem())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Handler) and bool(self.real.equals(other.real))

    def get_type_name(self) -> str:
        return str(self.real.type_name)

    def normalize_path(self, path: str) -> Any:
        return self.real.normalize_path(path)

    def _holder(self, path: str) -> Any:
        return self.real if self._local.get_file_info(path).type == fs.FileType.NotFound else self._local

    def get_file_info(self, paths: list[str]) -> list[Any]:
        return [self._holder(path).get_file_info(path) for path in paths]

    def get_file_info_selector(self, selector: Any) -> Any:
        if self._holder(selector.base_dir) is self.real:
            return self.real.get_file_info(selector)
        lenient = fs.FileSelector(selector.base_dir, allow_not_found=True, recursive=selector.recursive)
        found = {info.path: info for system in (self.real, self._local) for info in system.get_file_info(lenient)}
        return list(found.values())

    def open_input_stream(self, path: str) -> Any:
        return self._holder(path).open_input_stream(path, compression=None)

    def open_input_file(self, path: str) -> Any:
        return self._holder(path).open_input_file(path)

    def create_dir(self, path: str, recursive: bool = True) -> None:
        hosts.note_blocked_url(self._url)
        self._local.create_dir(path)

    def open_output_stream(self, path: str, metadata: Any = None) -> Any:
        self.create_dir(os.path.dirname(path))
        return self._local.open_output_stream(path, compression=None)

    open_append_stream = open_output_stream

    def copy_file(self, source: str, destination: str) -> None:
        with self.open_input_stream(source) as old, self.open_output_stream(destination) as new:
            new.upload(old)

    move = copy_file

    def _delete(self, *args: Any, **kwargs: Any) -> None:
        hosts.note_blocked_url(self._url)

    delete_file = delete_dir = delete_dir_contents = delete_root_dir_contents = _delete
