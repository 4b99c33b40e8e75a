"""Lets `from_pretrained` work without the weights.

A library gets a sparse file of zeros in place of each checkpoint, and loads that with its own code, so the card's
allocations are those of a real load. Such a stand-in is only ever in the rehearsal's own folder.

    loaders       the libraries' hooks
    hub           stands in for a download, with the real file's names, shapes and types (`headers`)
    from_model    stands in where there is no file to look at, with those of the model that the config describes
    stand_ins     where the files are, and how they are written

This is imported before PyTorch is, so its modules import PyTorch late.
"""

from __future__ import annotations

from . import hub, loaders


def install() -> None:
    hub.install()
    loaders.install()
