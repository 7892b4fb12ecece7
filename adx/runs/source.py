"""The git commit of the running adx."""

import json
import os
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import adx

_GIT_TIMEOUT_SECONDS = 10


@cache
def get_source_commit() -> str:
    """Return the commit of a checkout or of a pip install from git; empty for a released wheel.

    That of a modified checkout ends in `-dirty`.
    """
    root = Path(adx.__file__).resolve().parents[1]
    if (root / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0"}
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                command,
                cwd=root,
                env=environment,
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=_GIT_TIMEOUT_SECONDS,
            ).strip()
    with suppress(PackageNotFoundError, KeyError):
        origin = distribution("adx-experiments").read_text("direct_url.json")  # PEP 610.
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return ""
