"""The key that identifies a run directory in tracking stores."""

import io

from adx.runs.directory import lock_run_directory
from adx.tracking.run_logger import get_or_create_run_key, read_run_key


def test_run_key_survives_cleanup_by_concurrent_job(tmp_path, monkeypatch):
    open_file = io.open

    def open_after_cleanup(*arguments, **keywords):
        with lock_run_directory(tmp_path):  # Removes the temporary directories in `tmp_path`.
            return open_file(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(io, "open", open_after_cleanup)
        key = get_or_create_run_key(tmp_path)
    assert len(key) == 32 and key == read_run_key(tmp_path)
