"""Formatting of table contents for messages."""

from collections.abc import Sequence


def format_name_list(names: Sequence[str], max_count: int = 6) -> str:
    """Return the first `max_count` of `names`, comma-separated, and a count of the rest."""
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
