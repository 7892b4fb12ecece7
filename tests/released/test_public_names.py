"""Python names that users' programs rely on since release 0.1.0."""

from pkgutil import resolve_name

import pytest

from adx import api
from adx.methods.baselines.logistic import AgeBaseline

PUBLIC_NAMES = {
    "adx.api": "prepare train sweep compare predict validate edit",
    "adx.errors": "InputError",
    "adx.imaging.image.Image": "grid like",
    "adx.launch": "SweepError",
    "adx.methods.protocol": "Case Chart Context Exhibit Explanation Method Prediction",
    "adx.methods.protocol.Method": "name needs fit predict explain save load",
    "adx.methods.weights": "save_weights load_weights",
    "adx.methods.znn.estimators": "NEWFM ZNN",
    "adx.scans.Scans": "read mean",
}


@pytest.mark.parametrize("parent", PUBLIC_NAMES)
def test_public_names_exist(parent):
    assert set(PUBLIC_NAMES[parent].split()) <= set(dir(resolve_name(parent)))


def test_train_calls_preflight_before_reading_scans(tmp_path, monkeypatch):
    def raise_marker(self):
        raise NotImplementedError("preflight")

    monkeypatch.setattr(AgeBaseline, "preflight", raise_marker, raising=False)
    with pytest.raises(NotImplementedError, match="preflight"):
        api.train("model=age", "data=table", "data.path=absent.csv", f"outputs={tmp_path}")
