"""Tests that the manual's commands run and its links resolve."""

import os
import re
import shlex
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from adx.cli import main
from adx.config.schema import ExperimentConfig, build_config_field
from tests.support import docs_parser, mock_downloads
from tests.support.config import TINY_PHANTOM, make_config
from tests.support.phantom_downloads import make_oasis1_download
from tests.support.search import parse_overrides

TINY_DOWNLOAD_OVERRIDES = ["preprocess=none", "preprocess.spacing=8", "trainer=quick", "cv.folds=2"]
EXTENDING_PAGE = "docs/extending.md"
# The README's first two commands, the server and DICOM files have separate tests.
TESTED_SEPARATELY = re.compile(r"train -m data=oasis1|adx compare|adx ui|dicom")

parametrize_pages = pytest.mark.parametrize("page", docs_parser.PAGES)


@parametrize_pages
def test_relative_links_resolve(page):
    def is_valid_link(link):
        name, _, anchor = link.partition("#")
        file = (
            (docs_parser.ROOT / page).parent / name if name else docs_parser.ROOT / page
        ).resolve()
        return file.exists() and (not anchor or anchor in docs_parser.list_anchors(file))

    assert [
        link
        for link in docs_parser.list_links(page)
        if "://" not in link and not is_valid_link(link)
    ] == []


def test_readme_links_to_every_page():
    linked_pages = {link.partition("#")[0] for link in docs_parser.list_links("README.md")}
    assert set(docs_parser.PAGES) - linked_pages == {"README.md"}


def list_command_arguments(page, *prefix):
    """Return the arguments after `prefix` in each matching command, inline commands included."""
    inline_commands = [
        shlex.split(span)
        for span in docs_parser.list_code_spans(page)
        if span.startswith(f"{prefix[0]} ")
    ]
    commands = docs_parser.list_commands(page) + inline_commands
    return [
        arguments[len(prefix) :]
        for arguments in commands
        if tuple(arguments[: len(prefix)]) == prefix
    ]


@parametrize_pages
def test_documented_flags_exist(page, capsys):
    for subcommand, *arguments in list_command_arguments(page, "adx"):
        if subcommand not in ("train", "prepare"):
            with pytest.raises(SystemExit, match="0"):
                main([subcommand, "--help"])
            flags = set(re.findall(r"--[\w-]+", " ".join(arguments)))
            assert flags <= set(re.findall(r"--[\w-]+", capsys.readouterr().out)), subcommand


@parametrize_pages
def test_documented_scripts_exist(page):
    for script, *script_arguments in list_command_arguments(page, "python"):
        assert (
            find_spec(script_arguments[0])
            if script == "-m"
            else (docs_parser.ROOT / script).exists()
        )


@parametrize_pages
def test_documented_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (docs_parser.ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {arguments[0] for arguments in list_command_arguments(page, "make")} <= set(targets)


@cache
def build_experiment_config(overrides):
    return ExperimentConfig.from_config(make_config(*overrides))


def sample_sweep_jobs(arguments):
    """Return enough of a sweep's jobs to try each of its values once."""
    if "hydra/sweeper=optuna" in arguments:
        space, grid = parse_overrides(*arguments)
        samples = space.list_boundary_samples()
        return [(*fixed, *space.format_overrides(sample)) for fixed in grid for sample in samples]
    overrides = [
        argument.partition("=")
        for argument in arguments
        if "=" in argument and "..." not in argument
    ]
    values = {
        key: re.split(r",(?![^\[]*\])", value) if "-m" in arguments else [value]
        for key, _, value in overrides
    }
    return [
        tuple(f"{key}={options[job % len(options)]}" for key, options in values.items())
        for job in range(max(map(len, values.values()), default=1))
    ]


@pytest.mark.parametrize("page", [page for page in docs_parser.PAGES if page != EXTENDING_PAGE])
def test_documented_overrides_are_valid(page):
    for arguments in list_command_arguments(page, "adx", "train") + list_command_arguments(
        page, "adx", "prepare"
    ):
        for job in sample_sweep_jobs(arguments):
            for group in {"model", "task"} & {argument.partition("=")[0] for argument in job}:
                assert f"{group}={getattr(build_experiment_config(job), group).name}" in job
            assert build_experiment_config(job).model.needs


@pytest.fixture(scope="module")
def phantom_scans():
    return build_config_field(make_config(*TINY_PHANTOM), "data").read_scans()[:16]


@pytest.fixture
def working_directory(phantom_scans, tmp_path, monkeypatch):
    """The working directory, with each file and download that the manual's commands name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Disables MLflow, which other tests cover.
    adni_scans, oasis_scans = phantom_scans[:8], phantom_scans[8:]
    adni_records = [
        mock_downloads.AdniScan(
            f"999_S_{9001 + row.Index}", row.diagnosis, row.age, image=Path(row.path)
        )
        for row in adni_scans.itertuples()
    ]
    mock_downloads.make_adni_download(tmp_path / "Downloads/ADNI", adni_records)
    mock_downloads.write_files(tmp_path, ["study/scans.csv", "labels/labels.tsv"])
    for table in ("scans.csv", "study/scans.csv"):
        adni_scans[["subject", "path", "diagnosis", "age"]].to_csv(table, index=False)
    subject_ids = [str(9001 + index) for index in adni_scans.index]
    labels = adni_scans[["diagnosis", "age"]].assign(
        participant_id=[f"sub-{name}" for name in subject_ids]
    )
    for table in ("study/participants.tsv", "labels/labels.tsv"):
        labels.to_csv(table, sep="\t", index=False)
    cropped_suffix = "space-MNI152NLin2009cSym_desc-Crop_res-1x1x1_T1w"
    for name, path in zip(subject_ids, adni_scans.path, strict=True):
        caps = mock_downloads.make_bids_path(name, "M000", cropped_suffix, "t1_linear")
        for file in (f"study/{mock_downloads.make_bids_path(name)}", f"caps/subjects/{caps}"):
            shutil.copy(path, mock_downloads.write_files(tmp_path, [file]) / file)
    make_oasis1_download(tmp_path / "Downloads/OASIS", oasis_scans, converted=True)
    shutil.copy(oasis_scans.path.iloc[0], "head.nii.gz")
    return tmp_path


def run_small_command(subcommand, *arguments):
    """Run a command on few and coarse scans, with a quick model unless it names one."""
    if subcommand in ("train", "prepare"):
        overrides = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
        data_keys = {"data", "experiment"} & set(overrides)
        arguments += (*(TINY_DOWNLOAD_OVERRIDES if data_keys else TINY_PHANTOM), "checks.scans=0")
        arguments += ("model=svm",) * ("model" not in overrides)
    if "outputs/RUN" in arguments:
        run = max(Path("outputs").glob("*/report.html")).parent
        arguments = tuple(argument.replace("outputs/RUN", str(run)) for argument in arguments)
    return main([subcommand, *arguments])


def run_page_commands(page):
    """Run a page's commands in order. Each must write a new result file."""
    executed_commands = []
    for program, *arguments in docs_parser.list_commands(page):
        if program == "adx" and not TESTED_SEPARATELY.search(" ".join([program, *arguments])):
            expected_file = "qc.html" if arguments[0] == "prepare" else "predictions.csv"
            previous_files = set(Path().rglob(expected_file))
            assert run_small_command(*arguments) == 0, arguments
            assert set(Path().rglob(expected_file)) > previous_files, arguments
            executed_commands.append(arguments)
    assert executed_commands


@pytest.mark.parametrize("page", ["README.md", "docs/data.md"])
def test_documented_commands_succeed(page, working_directory):
    run_page_commands(page)


def test_predict_page_commands_succeed(working_directory):
    assert run_small_command("train", "data=table", "data.path=scans.csv") == 0
    run_page_commands("docs/predict.md")
    assert len(pd.read_csv("external/predictions.csv").p_AD.dropna()) == 8


SNIPPETS = [
    pytest.param(code, id=page)
    for page in docs_parser.PAGES
    for code, file in docs_parser.list_code_blocks(page, "python")
    if not file
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_python_snippet_reaches_every_print(code, working_directory):
    output_lines = []
    exec(code, {"print": output_lines.append})
    assert len(output_lines) == code.count("print(") > 0


@pytest.fixture
def plugin_directory(working_directory, monkeypatch):
    """The directory with the files of `docs/extending.md`, added to `PYTHONPATH`."""
    for code, file in docs_parser.list_code_blocks(EXTENDING_PAGE, "python", "yaml"):
        (mock_downloads.write_files(working_directory, [file]) / file).write_text(code)
    ((assignment,),) = list_command_arguments(EXTENDING_PAGE, "export")
    monkeypatch.setenv(*assignment.split("="))
    monkeypatch.syspath_prepend(os.environ["PYTHONPATH"])
    yield working_directory / "lab"
    sys.modules.pop("nearest", None)


def test_extending_page_commands_succeed(plugin_directory):
    commands = [
        arguments[1:]
        for arguments in docs_parser.list_commands(EXTENDING_PAGE)
        if arguments[0] == "adx"
    ]
    assert [run_small_command(*arguments) for arguments in commands] == [0] * 4

    runs = Path("outputs").glob("nearest-table-*")
    assert [len(list(run.glob("fold-*/maps/*.nii.gz"))) for run in runs] == [8] * 3
    comparison = pd.read_csv("comparison/comparison.csv")
    assert sorted(comparison["model.sharpness"]) == [100, 1000, 10000]
    assert pd.read_csv("predicted/predictions.csv").p_AD.between(0, 1).tolist() == [True]
    assert run_small_command(*(argument for argument in commands[-1] if argument != "--trust")) == 2

    with (plugin_directory / "nearest.py").open("a") as source:
        source.write("# A source change must start a new run.\n")
    assert run_small_command(*commands[0]) == 0
    assert len(list(Path("outputs").glob("nearest-table-*"))) == 4


def test_user_config_with_builtin_name_is_rejected(plugin_directory, capsys):
    (plugin_directory / "model/nearest.yaml").rename(plugin_directory / "model/svm.yaml")
    assert run_small_command("train", "--config-dir", "lab", "model=svm") == 2
    assert "lab/model/svm.yaml" in capsys.readouterr().err
