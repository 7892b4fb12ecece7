"""The sweeps that a run belongs to. The run directory records them, so any store can mirror it."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from adx.runs.directory import lock_run_directory
from adx.runs.metadata import RUNTIME_KEYS
from adx.runs.sweep_status import SweepStatusStore
from adx.storage.atomic import write_file

FOLD_SELECTION_KEY = "cv.only"
_SWEEPS_FILE = ".mlflow-sweeps"
_OVERRIDE_KEY_PATTERN = re.compile(r"(?:^| )[+~]*([\w./@]+)=")


@dataclass(frozen=True)
class SweepMembership:
    """A run's part in one sweep. The field names are the stored JSON keys.

    Attributes:
        sweep_id: The result of `SweepStatusStore.read_sweep_id`.
        name: The name of the sweep directory.
        values: The run's value of each swept key, in override syntax.
    """

    sweep_id: str
    name: str
    values: dict[str, str]

    @classmethod
    def from_job(cls, store: SweepStatusStore, overrides: str) -> Self:
        """Return the membership of a job.

        Args:
            store: The sweep directory.
            overrides: The job's `JobResult.settings`.
        """
        _, *parts = _OVERRIDE_KEY_PATTERN.split(overrides)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        ignored_groups = (*RUNTIME_KEYS, "hydra")
        values = {k: v for k, v in pairs if k.partition(".")[0] not in ignored_groups}
        return cls(store.read_sweep_id(), store.directory.resolve().name, values)


def read_memberships(run_directory: Path) -> list[SweepMembership]:
    """Return the sweeps of a run, oldest first; none if their file is missing or malformed."""
    with suppress(FileNotFoundError, LookupError, TypeError, ValueError, AttributeError):
        return [
            SweepMembership(
                f"{int(entry['sweep_id'], 16):08x}",
                str(entry["name"]),
                {key: str(value) for key, value in entry["values"].items()},
            )
            for entry in json.loads((run_directory / _SWEEPS_FILE).read_bytes())
        ]
    return []


def add_membership(run_directory: Path, membership: SweepMembership) -> bool:
    """Record a sweep in a run directory, and return whether it was not recorded before.

    Args:
        run_directory: The run directory, whose lock the caller must not hold.
        membership: The sweep, with the run's swept values.
    """
    with lock_run_directory(run_directory):
        memberships = read_memberships(run_directory)
        if any(other.sweep_id == membership.sweep_id for other in memberships):
            return False
        entries = [asdict(item) for item in (*memberships, membership)]
        write_file(run_directory / _SWEEPS_FILE, json.dumps(entries))
    return True
