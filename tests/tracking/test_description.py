"""The names, tags and parameters of runs, and the prototype table."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.runs.digests import build_run_metadata
from adx.runs.metadata import write_run_metadata
from adx.runs.results import FoldResults
from adx.runs.sweep_status import SweepStatusStore
from adx.tracking.description import RunDescription, TrackedRun
from adx.tracking.summary import build_prototype_table
from adx.tracking.sweeps import SweepMembership, add_membership
from tests.support.config import make_config

KEYS = st.sampled_from(["model", "arm", "cv.seed", "trainer.learning_rate", "data.path"])
VALUES = st.sampled_from(["1e-3", "[a,b]", "'my scans.csv'", "svm", "{a:1}", ""])


@given(st.dictionaries(KEYS, VALUES))
def test_membership_recovers_swept_values(tmp_path_factory, values):
    overrides = " ".join(["fresh=true", *(f"+{key}={value}" for key, value in values.items())])
    store = SweepStatusStore(tmp_path_factory.getbasetemp())
    assert SweepMembership.from_job(store, overrides).values == values


def test_server_receives_no_part_of_a_path(tmp_path):
    path = "data.path=/studies/clinic/scans.csv"
    write_run_metadata(tmp_path, build_run_metadata(make_config("data=table", path), "0" * 32))
    add_membership(tmp_path, SweepMembership.from_job(SweepStatusStore(tmp_path), f"{path} seed=0"))
    local, remote = (
        RunDescription(TrackedRun(tmp_path, "adx", False, {}), flag) for flag in (True, False)
    )
    assert local.format_name() == f"pimpnet clinic {path} seed=0"
    assert remote.format_name() == "pimpnet table data.path=(path withheld) seed=0"
    dataset = dict(remote.build_dataset().dataset)
    assert "clinic" not in str([remote.build_tags(), remote.build_params(), dataset])


def test_server_receives_no_twin_ids(tmp_path):
    config = make_config("data.twins=[[002_S_0295,002_S_0413]]")
    write_run_metadata(tmp_path, build_run_metadata(config, "0" * 32))
    local, remote = (
        RunDescription(TrackedRun(tmp_path, "adx", False, {}), flag) for flag in (True, False)
    )
    assert "0295" in str(local.build_params()) and "0295" not in str(remote.build_params())


def test_reserved_tag_is_rejected():
    with pytest.raises(InputError, match=r"adx sets the tag tracking\.tags\.sweep"):
        build_config_field(make_config("+tracking.tags.sweep=mine"), "tracking")


def test_prototype_table_lists_detected_image_prototypes(tmp_path):
    folds = [FoldResults(tmp_path, index) for index in (0, 1)]
    contents = ["prototype,localization_consistency,entropy\n3,0.25,1.5\n32,,\n", "\n"]
    for fold, content in zip(folds, contents, strict=True):
        fold.directory.mkdir()
        (fold.directory / "prototypes.csv").write_text(content)
    table = build_prototype_table(folds)
    assert table["columns"][:4] == ["fold", "prototype", "localization_consistency", "entropy"]
    assert [row[:4] for row in table["data"]] == [[0, 3, 0.25, 1.5]]
