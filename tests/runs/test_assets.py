"""Tests of the digests and copies of the files that a configuration references."""

import pytest

from adx.runs.assets import compute_asset_digests, copy_assets

SOURCES = {
    "lab_model.py": "import numpy\nfrom lab_parts import layers\nclass Model: ...\n",
    "lab_parts/layers.py": "def build():\n    from .sizes import WIDTH\n",
    "lab_parts/sizes.py": "import lab_model\nWIDTH = 1\n",
    "lab_unused.py": "",
}


@pytest.mark.parametrize("edited_file", SOURCES)
def test_class_digest_covers_only_imported_modules(edited_file, tmp_path_factory, monkeypatch):
    root = tmp_path_factory.getbasetemp() / "lab_sources"
    (root / "lab_parts").mkdir(parents=True, exist_ok=True)
    for name, source in SOURCES.items():
        (root / name).write_text(source)
    monkeypatch.syspath_prepend(root)
    config = {"model": {"_target_": "lab_model.Model"}}
    original_digests = compute_asset_digests(config)
    (root / edited_file).write_text(SOURCES[edited_file] + "# Edited.\n")
    assert (compute_asset_digests(config) == original_digests) == (edited_file == "lab_unused.py")


def test_assets_include_every_file_of_analyze_image(tmp_path):
    names = ["a.hdr", "a.img", "a.mat"]
    config, digests = {"atlas": {"image": str(tmp_path / "a.img")}}, set()
    for name in names:
        (tmp_path / name).touch()
    for name in names:
        (tmp_path / name).write_text("changed")
        digests.add(compute_asset_digests(config)["atlas.image"])
    copy_assets(tmp_path / "run", config)
    assert len(digests) == 3
    assert sorted(path.name for path in tmp_path.glob("run/inputs/atlas.image/*")) == names
