"""Terminal messages and progress bars, on stderr."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction of a job, in [0, 1].

    A terminal shows a bar with the remaining time. A log file gets one line per interval.
    """
    last_log_time = time.monotonic()
    first_update: tuple[float, float] | None = None
    label, eta_column = TextColumn("{task.description}", markup=False), "{task.fields[eta]}"
    columns = (label, BarColumn(), TaskProgressColumn(), eta_column)
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(title, total=1, eta="")

    def update_progress(fraction: float) -> None:
        nonlocal first_update, last_log_time
        now, eta = time.monotonic(), ""
        # The rate excludes the set-up before the first update.
        start_time, start_fraction = first_update = first_update or (now, fraction)
        if fraction > start_fraction:
            seconds = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
            eta = f"{timedelta(seconds=round(seconds))} left"
        bar.update(task, completed=fraction, eta=eta)
        if bar.disable and now - last_log_time > LOG_INTERVAL_SECONDS:
            console.print(f"{title}: {fraction:.0%}, {eta}".removesuffix(", "))
            last_log_time = now

    with bar:
        yield update_progress


def track_progress[Item](title: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """Yield `items`, and show the fraction of them that the caller has processed.

    Args:
        title: The label of the progress bar.
        items: The items to iterate over.
        total: Their number.
    """
    with show_progress(title) as set_progress:
        for count, item in enumerate(items, start=1):
            yield item
            set_progress(count / total)
