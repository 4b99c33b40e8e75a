"""Which hosts a job may write to, and the note about the others."""

from __future__ import annotations

import glob
import os
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from .. import _channel

# Read now, before the job can clear its environment.
_ALLOWED = {entry.strip().lower() for entry in os.environ.get("MEMFIT_ALLOWED_HOSTS", "").split(",")} - {""}
_MARK = b"MEMFIT_EVENTS=" + os.fsencode(os.environ.get("MEMFIT_EVENTS", ""))
_LISTENING = "0A"  # TCP_LISTEN in /proc/net/tcp
_noted: set[str] = set()


def is_allowed(host: str, port: int) -> bool:
    if _ALLOWED & {host, f"{host}:{port}", f"[{host}]", f"[{host}]:{port}"}:
        return True
    with suppress(OSError, ValueError):
        return _is_the_jobs_own(host, port)
    return False


def is_allowed_url(url: str) -> bool:
    parts = urlsplit(url)
    return is_allowed(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))


def note_blocked(host: str, port: int | None) -> None:
    if port not in (None, 80, 443):  # Other services may share the host.
        host = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if host not in _noted:
        _noted.add(host)
        _channel.report(note=f"Writes to {host} were not sent. To send them, add --allow-host {host}.")


def note_blocked_url(url: str) -> None:
    parts = urlsplit(url)
    note_blocked(parts.hostname or "a server", parts.port)


def _is_the_jobs_own(host: str, port: int) -> bool:
    listeners = _listeners(port)
    if not listeners:
        return False
    reached = set()
    for family, _, _, _, (address, *_) in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        with suppress(OSError), socket.socket(family) as trial:
            trial.bind((address, 0))  # Only an address of this machine can be bound.
            packed = socket.inet_pton(family, str(address))
            reached |= {name for bound, name in listeners if bound == packed or not any(bound)}
    return bool(reached) and reached <= _own_files()


def _listeners(port: int) -> list[tuple[bytes, str]]:
    """The address of each socket that listens on a port, and its name under /proc/PID/fd."""
    found = []
    for table in glob.glob("/proc/net/tcp*"):
        with open(table) as lines:
            for fields in map(str.split, lines):
                address, _, number = fields[1].partition(":")
                if fields[3] == _LISTENING and int(number, 16) == port:
                    words = (int(address[at : at + 8], 16) for at in range(0, len(address), 8))
                    found.append((b"".join(word.to_bytes(4, sys.byteorder) for word in words), f"socket:[{fields[9]}]"))
    return found


def _own_files() -> set[str]:
    """What the job's Python processes have open. Another program may be a tunnel, as `ssh -L` is."""
    found = set()
    for process in glob.glob("/proc/[0-9]*"):
        with suppress(OSError), open(f"{process}/environ", "rb") as environment:
            is_python = os.path.basename(os.readlink(f"{process}/exe")).startswith("python")
            if is_python and _MARK in environment.read().split(b"\0"):
                for descriptor in os.listdir(f"{process}/fd"):
                    with suppress(OSError):
                        found.add(os.readlink(f"{process}/fd/{descriptor}"))
    return found
