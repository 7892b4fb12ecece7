"""Tests of the weights files that `TorchMethod` writes and reads."""

import pytest

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.methods.protocol import Context
from adx.methods.weights import load_weights, save_weights
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config


@pytest.mark.integration
@pytest.mark.parametrize(
    ("model", "expected_keys"),
    [
        ("graz", {"typical", "intake.mean", "intake.gain"}),
        ("jal", {"typical", "spacing", "named.main.intake.typical", "named.main.intake.gain"}),
        ("pimpnet", {"backbone.1.mean", "backbone.1.gain", "sheet.weights", "kept/switched_off"}),
        ("blackbox", {"0.mean", "0.gain"}),
    ],
)
def test_save_writes_keys_of_released_format(model, expected_keys, tmp_path):
    config = make_config(f"model={model}", "trainer.epochs=1", "trainer.device=cpu")
    method, scans = build_config_field(config, "model"), generate_scans(8, (12, 12, 12))
    method.fit(scans, scans, Context(build_config_field(config, "trainer"), seed=0))
    method.save(tmp_path)
    assert load_weights(tmp_path).keys() >= expected_keys


@pytest.mark.parametrize("model", ["graz", "pimpnet"])
def test_load_rejects_weights_of_another_model(model, tmp_path):
    save_weights(tmp_path, {"line": [1.0]})
    with pytest.raises(InputError, match=r"lack the array .* Train the model again"):
        build_config_field(make_config(f"model={model}"), "model").load(tmp_path)
