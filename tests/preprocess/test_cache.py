"""Integrity of cache entries under corruption, concurrency and worker crashes."""

import os
import signal
import time

import pytest

from adx.preprocess.process_pool import run_in_workers
from adx.storage.checksums import CHECKSUMS_FILE, get_or_build_directory, has_valid_checksums
from adx.storage.hashing import compute_file_digest


def test_file_digest_detects_change_that_preserves_metadata(tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    first.write_text("one" * 2**15)
    second.write_text("one" * 2**15)
    assert compute_file_digest(first) == compute_file_digest(second)

    before = first.stat()
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    first.write_text("two" * 2**15)
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert compute_file_digest(first) != compute_file_digest(second)


@pytest.mark.parametrize("name", ["result", CHECKSUMS_FILE])
@pytest.mark.parametrize("corrupt_file", [os.unlink, lambda file: file.write_text("{}")])
def test_entry_is_rebuilt_only_if_corrupt(tmp_path, name, corrupt_file):
    builds = []

    def build_entry(directory):
        builds.append((directory / "result").write_text("valid"))

    entry = get_or_build_directory(tmp_path / "entry", build_entry)
    get_or_build_directory(entry, build_entry)
    assert len(builds) == 1

    corrupt_file(entry / name)
    get_or_build_directory(entry, build_entry)

    assert len(builds) == 2
    assert (entry / "result").read_text() == "valid"


@pytest.mark.integration
def test_concurrent_processes_build_entry_once(tmp_path):
    def request_entry(name):
        def build_entry(directory):
            (tmp_path / f"built-{name}").touch()
            time.sleep(0.5)
            (directory / "result").write_text("valid")

        (tmp_path / f"ready-{name}").touch()
        while len([*tmp_path.glob("ready-*")]) < 2:
            time.sleep(0.01)
        entry = get_or_build_directory(tmp_path / "entry", build_entry)
        assert (entry / "result").read_text() == "valid"

    assert dict(run_in_workers(request_entry, ["a", "b"], worker_count=2)) == {"a": None, "b": None}
    assert len([*tmp_path.glob("built-*")]) == 1


@pytest.mark.integration
def test_killed_worker_loses_only_its_entry(tmp_path):
    def run_job(job):
        def build_entry(directory):
            (directory / "result").write_text("partial")
            if job == 1:
                os.kill(os.getpid(), signal.SIGKILL)

        get_or_build_directory(tmp_path / str(job), build_entry)

    errors = dict(run_in_workers(run_job, range(5), worker_count=2))

    assert [job for job, error in errors.items() if error] == [1]
    assert [(tmp_path / str(job)).exists() for job in range(5)] == [True, False, True, True, True]
    assert has_valid_checksums(
        get_or_build_directory(tmp_path / "1", lambda directory: (directory / "a").touch())
    )
