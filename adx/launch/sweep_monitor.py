"""Print the result of each sweep job when it ends, on whichever machine it ran."""

import threading
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from adx.console import console
from adx.runs.sweep_status import JobResult, SweepStatusStore
from adx.storage.hashing import compute_file_digest
from adx.storage.paths import expand_user

POLL_INTERVAL_SECONDS = 1.0


class SweepMonitor:
    """A thread that polls the sweep directory, and prints each new result."""

    active: ClassVar[list["SweepMonitor"]] = []
    """The running monitors. The callback cannot hold one, because Hydra pickles it for the jobs."""

    def __init__(self, status_store: SweepStatusStore, outputs: Path) -> None:
        self.status_store, self.outputs = status_store, outputs
        self._results: dict[int, JobResult] = {}
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_results, daemon=True)
        self._thread.start()

    def stop(self) -> list[JobResult]:
        """Print the remaining results, and return all of them, by job index."""
        self._stop_event.set()
        self._thread.join()
        self._print_new_results()
        return sorted(self._results.values(), key=lambda result: result.job)

    def _poll_results(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            self._print_new_results()

    def _print_new_results(self) -> None:
        for result in self.status_store.read_results():
            if result.job not in self._results:
                self._results[result.job] = result
                console.print(str(result))


class SweepMonitorCallback(Callback):
    """Starts the monitor. Hydra passes the resolved sweep directory only to callbacks."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        store = SweepStatusStore(Path(config.hydra.sweep.dir))
        store.clear_results()
        store.write_identity(list(config.hydra.overrides.task))
        # Hydra is about to overwrite this file, which the user may have edited.
        if (previous := store.directory / "multirun.yaml").is_file():
            previous.replace(previous.with_stem(f"multirun-{compute_file_digest(previous)[:8]}"))
        SweepMonitor.active.append(SweepMonitor(store, expand_user(config.outputs)))
