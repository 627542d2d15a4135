"""Keeps what takes long to export, from one run to the next."""

import os
import shutil
from pathlib import Path

from harness import ROOT

CACHE = Path(os.environ.get("KPACK_HUB_CACHE", ROOT / ".hub_cache"))


def cached_folder(name, make):
    """A folder that `make(folder)` has filled, now or in an earlier run.

    Delete the folder to have it made again.
    """
    folder = CACHE / name
    if not folder.exists():
        unfinished = CACHE / f"{name}.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder
