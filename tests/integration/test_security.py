"""Tests of untrusted run directories, escaping of identifiers, and network exposure."""

import csv
import io
import json
import os
import re
import select
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml

from adx import api
from adx.cli import main
from adx.cohort.assemble import assemble_cohort
from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.experiment.trained_run import load_trained_run
from adx.preprocess import runner
from adx.preprocess.process_pool import run_in_workers
from adx.runs.directory import claim_run_directory
from adx.runs.metadata import read_run_metadata
from adx.runs.results import FoldResults
from adx.storage.checksums import write_checksums
from adx.tracking import sync
from adx.tracking.database import initialize_database, make_sqlite_uri
from adx.tracking.description import TrackedRun
from tests.released import extract_archive
from tests.support.config import TINY_PHANTOM, make_config, run_in_process
from tests.support.tracking import read_tracked_runs


@pytest.fixture
def untrusted_outputs(tmp_path):
    """An output directory that another user supplied."""
    return extract_archive(tmp_path / "untrusted") / "outputs"


@pytest.fixture
def protected_directory(tmp_path):
    """A directory that the test must not modify, which is asserted at teardown."""
    (directory := tmp_path / "protected").mkdir()
    (directory / "notes").write_text("private")
    yield directory
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"notes": "private"}


def set_stored_config_value(run_directory, key, value):
    """Set the dotted `key` in a run's `config.yaml`."""
    metadata = read_run_metadata(run_directory)
    *parents, name = key.split(".")
    node = metadata
    for parent in parents:
        node = node[parent]
    node[name] = value
    (run_directory / "config.yaml").write_text(yaml.safe_dump(metadata, sort_keys=False))


def write_marker_modules(directory, names, marker_path):
    """Write modules that create the file `marker_path` when they are imported."""
    for name in names:
        (directory / f"{name}.py").write_text(f"open({str(marker_path)!r}, 'w')")


def test_load_trained_run_rejects_unregistered_targets(
    untrusted_outputs, protected_directory, monkeypatch
):
    write_marker_modules(untrusted_outputs, ["injected"], protected_directory / "executed")
    monkeypatch.syspath_prepend(untrusted_outputs)
    run_directory = untrusted_outputs / "age"
    original_bytes = (run_directory / "config.yaml").read_bytes()
    targets = [
        "injected.Model",
        "os.mkdir",
        "adx.storage.atomic.os.mkdir",
        "adx.storage.atomic:os.mkdir",
        "adx.runs.directory.create_results_directory",
        "adx.launch.sweep_monitor.SweepMonitorCallback",
        ["os.mkdir"],
    ]
    for target in targets:
        node = {
            "_target_": target,
            "_args_": [str(protected_directory / "executed")],
            "directory": str(protected_directory / "executed"),
        }
        for key, value in (
            ("model", node),
            ("outputs", [[node]]),
            ("model._args_", [node]),
            ("preprocess.filters", {"MedianSmooth": {"radius": node}}),
        ):
            (run_directory / "config.yaml").write_bytes(original_bytes)
            set_stored_config_value(run_directory, key, value)
            with pytest.raises(InputError, match="not part of adx"):
                load_trained_run(run_directory)


def test_trust_allows_external_class(untrusted_outputs):
    set_stored_config_value(
        untrusted_outputs / "age",
        "model",
        {
            "_target_": "tests.support.fault_injection.FailingBaseline",
            "name": "a",
            "failure_mode": "",
        },
    )
    assert (
        type(load_trained_run(untrusted_outputs / "age", trust=True).config.model).__name__
        == "FailingBaseline"
    )


def test_load_trained_run_rejects_unsafe_yaml(untrusted_outputs, protected_directory):
    config_path = untrusted_outputs / "age/config.yaml"
    original_text = config_path.read_text()
    for value in (
        f"!!python/object/apply:os.mkdir ['{protected_directory}/executed']",
        "!!pairs [a: {_target_: os.mkdir}]",
        "&cycle [*cycle]",
        "[" * 10**4 + "]" * 10**4,
    ):
        config_path.write_text(f"{original_text}edited: {value}\n")
        with pytest.raises(InputError, match="not written by adx"):
            load_trained_run(config_path.parent)


def test_stored_config_values_cause_no_side_effects(
    untrusted_outputs, protected_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    monkeypatch.setenv("PRIVATE", "my-password")
    run_directory = untrusted_outputs / "age"
    name = f"{protected_directory}/${{oc.env:PRIVATE}}{{{{7*7}}}}"
    for key in ("model.name", "data.name", "tracking.experiment"):
        set_stored_config_value(run_directory, key, name)
    set_stored_config_value(run_directory, "outputs", str(protected_directory))
    set_stored_config_value(run_directory, "tracking.share_people", True)
    api.predict(
        run_directory,
        next(untrusted_outputs.parent.glob("scans/t1/p*")),
        ages=70,
        out=tmp_path / "out",
    )
    api.compare(run_directory, out=tmp_path / "out")
    for page in ("report.html", "comparison.html"):
        assert "${oc.env:PRIVATE}{{7*7}}" in (tmp_path / "out" / page).read_text(encoding="utf-8")
    assert not load_trained_run(run_directory).config.tracking.share_people


def test_pickled_weights_are_not_executed(untrusted_outputs, protected_directory):
    weights_path = untrusted_outputs / "pimpnet/fold-0/weights.safetensors"
    weights_path.write_bytes(f"cos\nmkdir\n(V{protected_directory}/executed\ntR.".encode())
    write_checksums(weights_path.parent, [weights_path])
    trained_run = load_trained_run(untrusted_outputs / "pimpnet")
    with pytest.raises(InputError):
        trained_run.load_method(trained_run.folds[0])


@pytest.mark.parametrize("name", ["roc.png", ".adx", "inputs/atlas", "fold-0/maps", ".fold-1"])
def test_symlinks_in_run_directory_are_rejected(
    untrusted_outputs, protected_directory, tmp_path, capsys, name
):
    run_directory = untrusted_outputs / "pimpnet"
    (run_directory / name).unlink(missing_ok=True)
    (run_directory / name).symlink_to(
        protected_directory if "fold" in name else protected_directory / "notes"
    )
    with pytest.raises(InputError, match="is a link"):
        claim_run_directory(run_directory, make_config(), "")
    with pytest.raises(InputError, match="is a link"):
        api.edit(run_directory, {0: [0]}, out=tmp_path / "out")
    for pending_record in untrusted_outputs.glob(".untracked/*"):
        if "pimpnet" not in pending_record.read_text():
            pending_record.unlink()
    assert sync.sync_pending_runs(untrusted_outputs) == 0
    assert "is a link" in capsys.readouterr().err


def test_exhibit_path_is_confined_to_fold_directory(untrusted_outputs, protected_directory):
    (directory := untrusted_outputs / "age/fold-0/exhibits").mkdir()
    (directory / "captions.json").write_text(
        json.dumps([{"file": str(protected_directory / "notes")}])
    )
    (directory / "notes").write_text("untrusted")
    assert FoldResults(untrusted_outputs / "age", 0).read_exhibits()[0]["png"] == b"untrusted"


def test_sync_ignores_records_from_untrusted_outputs(untrusted_outputs, tmp_path):
    user_run = shutil.copytree(
        untrusted_outputs / "svm", tmp_path / "user_run", ignore=shutil.ignore_patterns(".*")
    )
    previous_paths = sorted(user_run.iterdir())
    for pending_record in untrusted_outputs.glob(".untracked/*"):
        pending_record.write_text(
            json.dumps(json.loads(pending_record.read_text()) | {"folder": str(user_run)})
        )
    (untrusted_outputs / ".untracked/truncated.json").write_text('{"fol')
    assert sync.sync_pending_runs(untrusted_outputs) == 0
    assert sorted(user_run.iterdir()) == previous_paths


def test_track_rejects_external_artifact_location(untrusted_outputs, protected_directory, capsys):
    with closing(sqlite3.connect(untrusted_outputs / "mlflow.db")) as database, database:
        database.execute(
            "UPDATE experiments SET artifact_location = ?", (protected_directory.as_uri(),)
        )
    assert main(["track", "--outputs", str(untrusted_outputs)]) == 2
    assert "which is not within" in capsys.readouterr().err


def test_workers_do_not_import_from_working_directory(
    untrusted_outputs, protected_directory, monkeypatch
):
    write_marker_modules(
        untrusted_outputs, ["loky", "multiprocessing", "pickle"], protected_directory / "executed"
    )
    monkeypatch.chdir(untrusted_outputs)
    monkeypatch.setattr(sys, "path", [str(Path(entry).absolute()) for entry in sys.path if entry])
    assert list(run_in_workers(abs, [1])) == [(1, None)]


SPECIAL_NAMES = [
    "<script>x</script>",
    "=1+1",
    "a;=2+2",
    "../../up",
    r"\input{x}$^",
    "-12",
    "@a",
    "{{7*7}}",
]


def test_special_names_are_escaped_in_all_outputs(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Disables MLflow.
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    phantom = build_config_field(make_config(*TINY_PHANTOM, "data.spacing=12"), "data")
    table = phantom.read_scans()[["subject", "path", "diagnosis", "age"]]
    table.loc[: len(SPECIAL_NAMES) - 1, "subject"] = SPECIAL_NAMES
    table["site"] = SPECIAL_NAMES[:2] * 10
    table["diagnosis"] = table.diagnosis.map({"CN": SPECIAL_NAMES[0], "AD": SPECIAL_NAMES[4]})
    table.to_csv(tmp_path / "scans.csv", index=False)
    data = ["data=table", f"data.path={tmp_path}/scans.csv"]
    overrides = [*data, "task=labels", f"task.positive='{SPECIAL_NAMES[4]}'", "preprocess=none"]
    overrides += ["preprocess.spacing=12", "cv.folds=2", "checks.scans=0", "model=svm"]
    run_directory = api.train(*overrides, f"outputs={tmp_path}/a/outputs")
    api.compare(run_directory, out=tmp_path / "a/compared")

    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "scans.csv"]
    assert len(list(run_directory.glob("fold-*/maps/*.nii.gz"))) == 20
    for page in tmp_path.glob("a/**/*.html"):
        assert SPECIAL_NAMES[0] not in page.read_text(encoding="utf-8")
    assert "&lt;script&gt;x" in (run_directory / "qc.html").read_text(encoding="utf-8")
    assert r"\input{" not in (tmp_path / "a/compared/comparison.tex").read_text(encoding="utf-8")
    for file in tmp_path.glob("a/**/*.csv"):
        for delimiter in ",;":
            rows = csv.reader(io.StringIO(file.read_text(encoding="utf-8")), delimiter=delimiter)
            assert not [cell for row in rows for cell in row if cell.startswith(("=", "@"))], file
    split_config = build_config_field(
        make_config(*overrides, f"cv.file={run_directory}/splits.csv"), "cv"
    )
    config = make_config(*overrides)
    splits = split_config.make_splits(
        assemble_cohort(build_config_field(config, "data"), build_config_field(config, "task"))
    )
    assert set(SPECIAL_NAMES) <= set(splits.subject)


@contextmanager
def start_server(command, **options):
    """Start a server on a free loopback port, and yield the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-P", "-m", *command, "--port", str(port)]
    with subprocess.Popen(command, **options) as process:
        try:
            for _ in range(600):
                assert process.poll() is None
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.3)
            yield port
        finally:
            process.kill()


@pytest.fixture(scope="module")
def ui_server(tmp_path_factory):
    """The directory, port and token of `adx ui`, started in a moved, untrusted directory."""
    output_directory = extract_archive(tmp_path_factory.mktemp("viewer")) / "outputs"
    shutil.rmtree(output_directory / ".untracked")
    write_marker_modules(
        output_directory, ["mlflow", "uvicorn", "yaml"], output_directory / "executed"
    )
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    (output_directory / "docker").touch(0o755)
    docker_listener = socket.create_server(("127.0.0.1", 0))
    environment["PATH"] = f"{output_directory}{os.pathsep}{environment['PATH']}"
    environment["DOCKER_HOST"] = f"tcp://127.0.0.1:{docker_listener.getsockname()[1]}"
    (log_path := output_directory.parent / "ui.log").touch(0o644)
    options = {"cwd": output_directory, "env": environment}
    with (
        docker_listener,
        log_path.open("w") as log,
        start_server(["adx", "ui", "--outputs", "."], stdout=log, **options) as port,
    ):
        with pytest.raises(urllib.error.HTTPError) as response:  # Waits for the server's start.
            fetch_path(port, "health", "")
        response.value.close()
        assert not select.select([docker_listener], [], [], 0)[0], (
            "adx ui connected to DOCKER_HOST."
        )
        yield output_directory, port, re.findall(r"token=([\w-]+)", log_path.read_text())[0]


@pytest.fixture
def tracking_server(tmp_path):
    """The directory and port of a local MLflow tracking server, without MLflow's assistant."""
    (directory := tmp_path / "server").mkdir()
    initialize_database(directory)
    environment = os.environ | {
        "_MLFLOW_SERVER_FILE_STORE": make_sqlite_uri(directory / "mlflow.db"),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (directory / "mlflow-artifacts").as_uri(),
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    command = ["uvicorn", "mlflow.server:app", "--interface", "wsgi", "--lifespan", "off"]
    with start_server([*command, "--host", "127.0.0.1"], env=environment) as port:
        yield directory, port


def fetch_path(port, path, token):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")] if token else []
    return opener.open(f"http://127.0.0.1:{port}/{path}", timeout=120).read()


@pytest.mark.parametrize("token", ["", "wrong", "é"])
@pytest.mark.parametrize("path", ["", "?token=", "?token=%FF", "health", "artifact", "unknown"])
def test_ui_rejects_request_without_valid_token(ui_server, path, token):
    output_directory, port, _ = ui_server
    if path == "artifact":
        run_id = read_tracked_runs(output_directory)[1][-1].info.run_id
        path = f"get-artifact?path=cohort.csv&run_uuid={run_id}"
    with pytest.raises(urllib.error.HTTPError) as error:
        fetch_path(port, path, token)
    with error.value as response:
        assert response.status == 403 and b"Open the link" in response.read()


def test_ui_restricts_permissions_of_redirected_stdout(ui_server):
    assert (ui_server[0].parent / "ui.log").stat().st_mode & 0o077 == 0


def test_ui_serves_artifacts_of_moved_store(ui_server):
    output_directory, port, token = ui_server
    run_id = read_tracked_runs(output_directory)[1][-1].info.run_id
    content = fetch_path(port, f"get-artifact?path=metrics.json&run_uuid={run_id}", token)
    assert content == (output_directory / "age/metrics.json").read_bytes()


def test_ui_disables_telemetry(ui_server):
    _, port, token = ui_server
    telemetry = fetch_path(port, "ajax-api/3.0/mlflow/ui-telemetry", token)
    assert json.loads(telemetry)["disable_ui_telemetry"]


def test_ui_does_not_import_from_working_directory(ui_server):
    output_directory, _, _ = ui_server
    assert not (output_directory / "executed").exists()


def test_ui_binds_only_to_loopback(ui_server):
    _, port, _ = ui_server
    rows = [row.split() for file in Path("/proc/net").glob("tcp*") for row in file.open()]
    bound_addresses = {row[1] for row in rows if row[1].endswith(f":{port:04X}")}
    assert bound_addresses == {f"0100007F:{port:04X}"} or sys.platform != "linux"


@pytest.mark.parametrize(
    "route",
    [
        "3.0/mlflow/assistant/config",
        "3.0/mlflow/gateway/endpoints/list",
        "3.0/mlflow/jobs/none",
        "2.0/mlflow/webhooks",
        "2.0/mlflow/experiments/create",
        "2.0/mlflow/upload-artifact",
        "2.0/mlflow/runs/search/../create",
    ],
)
def test_ui_rejects_routes_outside_allowlist(ui_server, route):
    with pytest.raises(urllib.error.HTTPError) as exception_info:
        fetch_path(ui_server[1], f"ajax-api/{route}", ui_server[2])
    with exception_info.value as response:
        assert (response.status, response.read()) == (404, b"adx ui only shows runs.")


def test_importing_adx_disables_telemetry():
    script = "import adx, huggingface_hub.constants as c; assert c.HF_HUB_DISABLE_TELEMETRY"
    subprocess.run([sys.executable, "-c", script], env={}, check=True)


def test_remote_server_receives_subject_data_only_after_opt_in(
    tracking_server, untrusted_outputs, monkeypatch
):
    server_directory, port = tracking_server
    run_directory, subject_prefix = untrusted_outputs / "graz", "phantom-0-00"
    set_stored_config_value(run_directory, "atlas.image", f"{subject_prefix}01.nii")
    set_stored_config_value(run_directory, "outputs", f"/studies/{subject_prefix}02")
    shutil.rmtree(untrusted_outputs / ".untracked")

    def sync_and_list_files():
        assert sync.sync_pending_runs(untrusted_outputs) == 1
        files = [
            server_directory / "mlflow.db",
            *(server_directory / "mlflow-artifacts").rglob("*.*"),
        ]
        return {path.name for path in files if path not in previous_paths}, files

    previous_paths = set(server_directory.rglob("*"))
    # This opt-in applies only to the local store.
    sync.mark_run_pending(untrusted_outputs, TrackedRun(run_directory, "adx", True, {}))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    names, files = sync_and_list_files()
    assert names == {"metrics.json", "curves.csv"}
    new_files = [files[0], *(file for file in files if file not in previous_paths)]
    assert not [file for file in new_files if subject_prefix.encode() in file.read_bytes()]

    sync.mark_run_pending(untrusted_outputs, TrackedRun(run_directory, "adx", True, {}))
    assert {"predictions.csv", "cohort.csv"} <= sync_and_list_files()[0]
