"""Tests of reading a corrupt training checkpoint."""

from adx.training import checkpoint


def test_corrupt_checkpoint_is_ignored(tmp_path):
    (tmp_path / "truncated").write_bytes(b"\x10\x00\x00")
    assert checkpoint.Checkpoint(tmp_path / "truncated").read_state().epochs == []
