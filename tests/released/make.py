"""Write this version's archive of small runs: `python -m tests.released.make`.

Run it once per release. The archives of earlier releases are never written again.
"""

import os
import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import pandas as pd

from adx import __version__, api
from adx.cli import main as run_command
from adx.config.schema import build_config_field
from adx.storage.paths import get_cache_root
from tests.support.config import make_config
from tests.support.phantom_downloads import make_oasis1_download

PHANTOM = ("data.size=40", "data.spacing=12", "data.effect=2")
COHORTS = {
    "t1": PHANTOM,
    "bold": (*PHANTOM, "data.modality=bold"),
    "ct": ("data=phantom_ct", *PHANTOM),
    "oasis": ("data=oasis1", "data.root=OASIS", "preprocess.spacing=12"),
}
COMMON_OVERRIDES = ("trainer=quick", "cv.folds=2", "checks.scans=0")
NETWORK_OVERRIDES = ("trainer.epochs=12", "cv.only=[0]")
RUNS = {
    **{name: ("t1", f"model={name}") for name in ("age", "svm", "volumetry")},
    **{
        name: ("t1", f"model={name}", *NETWORK_OVERRIDES)
        for name in ("pimpnet", "pipnet", "graz", "cnn", "jal", "log_jacobian", "blackbox")
    },
    **{
        name: ("bold", f"model={name}", "cv.only=[0]")
        for name in ("znn", "newfm", "connectivity", "region_svm")
    },
    "jal-ct": ("ct", "model=jal", "model.fusion=late", *NETWORK_OVERRIDES),
    "svm-affine": ("oasis", "model=svm", "preprocess=affine"),
}
"""Run name to its key in `COHORTS`, followed by its overrides."""
MIN_PROBABILITY_RANGE = 0.05
EXCLUDED_PATTERNS = (
    "*.html",
    "*.png",
    "maps/*",
    "exhibits/*",
    "relevance_*",
    "regions_*",
    "*.lock",
)
"""Figures, which are most of a run's size."""


def write_oasis_download(*phantom_overrides):
    """Write a mock OASIS-1 download of raw phantom heads into `OASIS`, and return their table."""
    overrides = ("data.size=8", "data.raw=true", "data.spacing=3", "data.effect=2")
    heads = build_config_field(make_config(*overrides, *phantom_overrides), "data").read_scans()
    make_oasis1_download(Path("OASIS"), heads)
    return heads


def main():
    archive = Path(__file__).absolute().with_name(f"{__version__}.zip")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ["SLURM_JOB_ID"] = "1"  # Defers tracking, so only the first run enters the store.
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        heads, expected = write_oasis_download(), []
        for name, (cohort, *overrides) in RUNS.items():
            expected.append(_train_informative_run(name, cohort, overrides, heads))
            if len(expected) == 1:
                run_command(["track"])
        pd.concat(expected).to_csv("expected.csv", index=False)
        _write_archive(archive)
    print(f"{archive}: {archive.stat().st_size / 1e6:.2f} MB")


def _train_informative_run(name, cohort, overrides, heads):
    """Train with the first `cv.seed` whose predictions depend on the scan, and return those."""
    for seed in range(20):
        shutil.rmtree(f"outputs/{name}", ignore_errors=True)
        common = (*COHORTS[cohort], *COMMON_OVERRIDES, f"hydra.run.dir=outputs/{name}")
        run = api.train(*common, *overrides, f"cv.seed={seed}")
        scans = heads if cohort == "oasis" else pd.read_csv(run / "cohort.csv")
        expected = _predict_scans(run, scans, cohort)
        if expected.p_AD.max() - expected.p_AD.min() > MIN_PROBABILITY_RANGE:
            return expected
    raise AssertionError(f"{name} predicts the same probability for both scans")


def _predict_scans(run, scans, cohort):
    """Copy a control's and a patient's scan into `scans/`, and return their predictions."""
    directory = Path("scans", cohort)
    directory.mkdir(parents=True, exist_ok=True)
    scans = (scans.dropna(subset="ct") if cohort == "ct" else scans).drop_duplicates("diagnosis")
    paths = [shutil.copy(path, directory) for path in scans.path]
    ct_paths = [shutil.copy(path, directory) for path in scans.ct] if cohort == "ct" else []
    with tempfile.TemporaryDirectory() as output_directory:
        table = api.predict(run, *paths, ages=scans.age, cts=ct_paths, out=output_directory)
    columns = {
        "path": paths,
        "ct": ct_paths or "",
        "age": scans.age.array,
        "p_AD": table.p_AD.array,
    }
    return pd.DataFrame({"run": run.name, **columns})


def _write_archive(archive):
    """Pack the working directory, with this machine's paths replaced."""
    root = Path.cwd()
    with closing(sqlite3.connect("outputs/mlflow.db", autocommit=True)) as database:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            statement = f"UPDATE {table} SET {column} = replace({column}, ?, '/elsewhere')"
            database.execute(statement, (str(root),))
        database.execute("VACUUM")
    shutil.rmtree("OASIS")
    with zipfile.ZipFile(archive, "w") as zip_file:
        for file in sorted(filter(Path.is_file, Path().rglob("*"))):
            if not any(map(file.match, EXCLUDED_PATTERNS)):
                content = file.read_bytes().replace(bytes(get_cache_root()), b"/cache")
                if file.name == "cohort.csv":
                    content = content.replace(bytes(root), b"/elsewhere")
                assert bytes(root) not in content, file
                zip_file.writestr(zipfile.ZipInfo(file.as_posix()), content, zipfile.ZIP_LZMA)


if __name__ == "__main__":
    main()
