"""Keeps a trial or a rehearsal from changing anything on a server."""


def install() -> None:
    """Called as Python starts."""
