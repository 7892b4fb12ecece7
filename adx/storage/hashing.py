"""Digests of values and files."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from adx.storage.paths import get_cache_root

SMALL_FILE_BYTES = 2**16
"""Up to this size, reading a file costs no more than looking up its cached digest."""


def compute_digest(*parts: object) -> str:
    """Return 32 hexadecimal digits that identify JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def compute_file_digest(*files: Path) -> str:
    """Return one digest of the content of `files`.

    The digest of large files is cached until their size, inode or timestamps change.
    """
    stats = [file.stat() for file in files]
    if sum(stat.st_size for stat in stats) <= SMALL_FILE_BYTES:
        return _combine_digests([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])
    states = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    key = compute_digest([file.name for file in files], states)
    cache_file = get_cache_root() / "digests" / key[:2] / key
    with suppress(OSError, ValueError):
        digest, checksum = cache_file.read_text("ascii").split()
        if checksum == compute_digest(key, digest):  # Corrupt entries could otherwise collide.
            return digest
    digest = _combine_digests([_hash_large_file(file) for file in files])
    with suppress(OSError):
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(f"{digest} {compute_digest(key, digest)}")
    return digest


def _hash_large_file(file: Path) -> str:
    """Return the SHA-256 of `file`, read in chunks. `read_bytes` is faster for small files."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _combine_digests(digests: list[str]) -> str:
    return digests[0] if len(digests) == 1 else compute_digest(digests)
