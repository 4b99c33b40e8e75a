"""While a model loads, huggingface_hub gives a stand-in for each checkpoint that is not in its cache.

The hub is still asked about the file, and any refusal is left to huggingface_hub to raise. The cache gets only what
that library puts there by itself.
"""

from __future__ import annotations

import functools
import os
import sys

from ..._imports import after_import
from .. import notes
from . import stand_ins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A server that ignores `Range` is read from the start, as far as a header can reach.
MOST_SKIPPED_BYTES = 32 << 20
TIMEOUT_SECONDS = 60

# The loads under way. They are not kept by thread, since a snapshot is fetched by a pool.
_loads: list[None] = []
# What those loads were given, by repository and file.
_given: dict[tuple[str, str], str] = {}
# The repositories whose checkpoints they could not ask about, as when offline.
unreachable: set[str] = set()


def install() -> None:
    after_import("huggingface_hub.file_download", _replace_files)
    after_import("huggingface_hub._snapshot_download", _replace_snapshots)


def without_downloads(load: Any) -> Any:
    """Wraps a function that loads a model. Elsewhere a file with a checkpoint's name may be data."""

    @functools.wraps(load)
    def load_without_downloads(*args: Any, **kwargs: Any) -> Any:
        _loads.append(None)
        try:
            return load(*args, **kwargs)
        finally:
            _loads.pop()
            if not _loads:
                _given.clear()
                unreachable.clear()

    return load_without_downloads


def is_unreachable(error: BaseException) -> bool:
    return any(kind.__name__ == "LocalEntryNotFoundError" for kind in type(error).__mro__)


def _applies(options: dict[str, Any]) -> bool:
    is_for_the_cache = not options.get("local_dir") and not options.get("dry_run")
    return bool(_loads) and is_for_the_cache and options.get("repo_type") in (None, "model")


def _replace_files(module: Any) -> None:
    download, look_up = module.hf_hub_download, module.try_to_load_from_cache

    @functools.wraps(download)
    def download_or_stand_in(repo_id: str, filename: str, **options: Any) -> Any:
        if not _applies(options) or not filename.endswith(stand_ins.SUFFIXES):
            return download(repo_id, filename, **options)
        name = "/".join(filter(None, (options.get("subfolder"), filename)))
        cached = look_up(repo_id, name, cache_dir=options.get("cache_dir"), revision=revision_of(options))
        is_wanted = options.get("force_download") or not isinstance(cached, str)
        if is_wanted and not options.get("local_files_only") and (path := _stand_in(module, repo_id, name, options)):
            stand_ins.announce(repo_id)
            _given[repo_id, name] = path
            return path
        try:
            return download(repo_id, filename, **options)
        except Exception as error:
            if is_unreachable(error):
                unreachable.add(repo_id)
            raise

    @functools.wraps(look_up)
    def look_up_stand_ins_too(repo_id: str, filename: str, *args: Any, **kwargs: Any) -> Any:
        """transformers ignores the path that a download returns, and asks for it here."""
        return _given.get((repo_id, filename)) or look_up(repo_id, filename, *args, **kwargs)

    module.hf_hub_download, module.try_to_load_from_cache = download_or_stand_in, look_up_stand_ins_too


def revision_of(options: dict[str, Any]) -> Any:
    return getattr(options.get("revision"), "resolved", options.get("revision"))


def _mirror(repository: str, commit: str) -> str:
    """The folder in place of a snapshot. The libraries read the commit from such a path."""
    return stand_ins.folder(repository.replace("/", "--"), "snapshots", commit)


def _stand_in(module: Any, repository: str, name: str, options: dict[str, Any]) -> str | None:
    """None if it is for huggingface_hub to fetch the file, or to say why it cannot."""
    from urllib.parse import urlparse

    from . import headers

    try:
        url = module.hf_hub_url(repository, name, revision=revision_of(options), endpoint=options.get("endpoint"))
        about = module.get_hf_file_metadata(url, token=options.get("token"))
        mirror = _mirror(repository, os.path.basename(about.commit_hash))
    except Exception:
        return None
    path = os.path.normpath(os.path.join(mirror, name))
    if not path.startswith(os.path.normpath(mirror) + os.sep):
        return None
    # The token is for the hub, and not for the store that it redirects to.
    is_on_the_hub = urlparse(about.location).netloc == urlparse(url).netloc
    fields = module.build_hf_headers(token=options.get("token") if is_on_the_hub else False)
    try:
        if not os.path.exists(path):
            headers.copy(functools.partial(_fetch, about.location, fields), about.size, path)
    except Exception as error:
        notes.note(f"{name} of {repository} was downloaded, since its shapes could not be read alone: {error}")
        return None
    return path


def _fetch(url: str, fields: dict[str, str], start: int, end: int) -> bytes:
    """Uses the library's session, for its proxies and certificates. That is of httpx from version 1 on."""
    session = sys.modules["huggingface_hub"].get_session()
    fields = {**fields, "Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    if callable(session.stream):
        request = session.stream("GET", url, headers=fields, timeout=TIMEOUT_SECONDS, follow_redirects=True)
    else:
        request = session.get(url, headers=fields, timeout=TIMEOUT_SECONDS, stream=True)
    with request as response:
        skipped = 0 if response.status_code == 206 else start
        if response.status_code not in (200, 206) or skipped > MOST_SKIPPED_BYTES:
            raise OSError(f"the server answered {response.status_code} to a request for a part")
        data, wanted = bytearray(), skipped + end - start
        for chunk in (getattr(response, "iter_bytes", None) or response.iter_content)(1 << 16):
            data += chunk
            if len(data) > wanted:
                break
    if len(data) < wanted:
        raise OSError("the server's answer was cut short")
    return bytes(data[skipped:wanted])


def _replace_snapshots(module: Any) -> None:
    download = module.snapshot_download

    @functools.wraps(download)
    def download_or_mirror(repo_id: str, **options: Any) -> Any:
        if not _applies(options):
            return download(repo_id, **options)
        try:
            snapshot = download(repo_id, **options)
        except Exception as error:
            if not is_unreachable(error):
                raise
            # An earlier rehearsal may have left all but the weights in the cache.
            unreachable.add(repo_id)
            ignored = options.get("ignore_patterns") or []
            ignored = [ignored] if isinstance(ignored, str) else ignored
            ignored = [*ignored, *(f"*{suffix}" for suffix in stand_ins.SUFFIXES)]
            return download(repo_id, **{**options, "ignore_patterns": ignored})
        mirror = _mirror(repo_id, os.path.basename(snapshot))
        if not any(path.startswith(mirror) for path in _given.values()):
            return snapshot
        _link_files(repo_id, snapshot, mirror)
        return mirror

    module.snapshot_download = download_or_mirror


def _link_files(repository: str, snapshot: str, mirror: str) -> None:
    """A loader expects all of a model's files in one folder, and some of its shards may be in the cache."""
    for parent, _, files in os.walk(snapshot):
        for file in files:
            name = os.path.relpath(os.path.join(parent, file), snapshot)
            link = os.path.join(mirror, name)
            if not os.path.lexists(link):
                with stand_ins.creating(link) as draft:
                    os.symlink(os.path.join(snapshot, name), draft)
            if file.endswith(stand_ins.SUFFIXES):
                _given[repository, name] = link
