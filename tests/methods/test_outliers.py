"""`OutlierDetector` on phantoms, real coronal slabs and corrupted versions of both."""

from dataclasses import replace

import numpy as np
import pytest

from adx.config.schema import ExperimentConfig
from adx.experiment.dataset import load_dataset
from adx.methods import outliers
from adx.methods.outliers import OutlierDetector
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

RNG = np.random.default_rng(0)
CORRUPTIONS = {
    "noise": lambda images: RNG.random(images.shape),
    "noise within the brain mask": lambda images: RNG.random(images.shape) * (images > 0.1),
    "flipped z axis": lambda images: images[..., ::-1],
    "inverted": lambda images: 1 - images,
    "inverted within the brain": lambda images: (1.1 - images) * (images > 0.1),
    "all zeros": np.zeros_like,
    "not finite": lambda images: images * np.nan,
}


def transform_images(scans, transform):
    images = np.stack([scans.read("image", index) for index in range(len(scans))])
    return replace(scans, volumes={"image": transform(images)}, rows=np.arange(len(scans)))


@pytest.fixture(scope="module", params=["phantom", "coronal slabs"])
def detector_with_test_scans(request, tmp_path_factory):
    """A detector fitted on the first fold, and the test scans of that fold."""
    data = ["data.size=40", "data.spacing=8"]
    if request.param != "phantom":
        table = tmp_path_factory.mktemp("slabs") / "scans.csv"
        directory = request.getfixturevalue("real_data") / "oasis1-coronal"
        header, *rows = (directory / "participants.csv").read_text().splitlines()
        cells = [row.split(",") for row in rows[:120]]
        table.write_text(
            "\n".join(
                [
                    header,
                    *(",".join([*row[:2], str(directory / row[2]), *row[3:]]) for row in cells),
                ]
            )
        )
        data = ["data=table", f"data.path={table}", "preprocess=none"]
    dataset = load_dataset(
        ExperimentConfig.from_config(make_config(*data, "model=cnn", "preprocess=none"))
    )
    train, validation, test = (
        dataset.get_partition(0, role) for role in ("train", "validation", "test")
    )
    return OutlierDetector.fit(train, validation), test


@pytest.mark.integration
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupted_scans_are_flagged(detector_with_test_scans, corruption):
    detector, test = detector_with_test_scans
    assert detector.flag_outliers(transform_images(test, CORRUPTIONS[corruption])).all()


@pytest.mark.integration
def test_normal_scans_are_rarely_flagged(detector_with_test_scans):
    detector, test = detector_with_test_scans
    assert detector.flag_outliers(test).mean() <= 0.1


@pytest.mark.integration
def test_distances_of_a_loaded_detector_are_gain_invariant(detector_with_test_scans, tmp_path):
    detector, test = detector_with_test_scans
    detector.save(tmp_path)
    scaled = transform_images(test, lambda images: images / 3)
    actual = OutlierDetector.load(tmp_path).compute_distances(scaled)
    np.testing.assert_allclose(actual, detector.compute_distances(test), rtol=1e-3)


def test_fit_accepts_a_single_training_scan():
    scans = generate_scans(4, (9, 8, 1))
    assert not OutlierDetector.fit(scans[:1], scans[1:]).flag_outliers(scans).any()


def test_batching_does_not_change_the_distances(monkeypatch):
    scans, batch_sizes = generate_scans(23, (9, 8, 7)), []
    detector, extract_features = (
        OutlierDetector.fit(scans[:12], scans[12:]),
        outliers._extract_features,
    )
    expected = detector.compute_distances(scans)
    monkeypatch.setattr(outliers, "MAX_FIT_SCAN_COUNT", 5)
    monkeypatch.setattr(
        outliers,
        "_extract_features",
        lambda batch: batch_sizes.append(len(batch)) or extract_features(batch),
    )
    np.testing.assert_allclose(detector.compute_distances(scans), expected, rtol=1e-4)
    OutlierDetector.fit(scans[:12], scans[12:])
    assert max(batch_sizes) == 5
