"""Tests of composing, parsing and validating the configuration."""

import subprocess
import sys

import pytest

from adx.cli import main
from adx.config.instantiate import CONFIG_DIRECTORY
from adx.config.overrides import parse_override_values, quote_paths
from adx.config.schema import ExperimentConfig
from adx.launch import main as launch
from tests.support.config import list_choices, make_config

pytestmark = pytest.mark.integration

ALL_CHOICES = [
    *(
        [f"{group}={name}"]
        for group in ("data", "task", "preprocess")
        for name in list_choices(group)
    ),
    *(
        [f"model={model}", f"trainer={trainer}"]
        for model in list_choices("model")
        for trainer in list_choices("trainer")
    ),
]


@pytest.mark.parametrize("overrides", ALL_CHOICES, ids=" ".join)
def test_every_choice_builds_with_matching_name(overrides):
    config = ExperimentConfig.from_config(make_config(*overrides))
    for override in overrides:
        group, name = override.split("=")
        assert getattr(config, group).name == ("phantom" if name.startswith("phantom") else name)


def test_every_recipe_names_model_trainer_pair():
    pairs = {
        f"{model}_{trainer}"
        for model in list_choices("model")
        for trainer in list_choices("trainer")
    }
    assert {path.stem for path in (CONFIG_DIRECTORY / "recipe").glob("*.yaml")} <= pairs


def test_override_precedence_is_command_line_recipe_model():
    config = ExperimentConfig.from_config(
        make_config("model=pipnet", "trainer=paper", "trainer.epochs=7")
    )
    assert (config.model.backbone, config.model.age_prototypes) == ("resnet18", 0)
    assert (config.trainer.epochs, config.trainer.batch_size) == (7, 12)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model=pimpent", "Choose from: age, "),
        ("modle=svm", "Did you mean model?"),
        ("trainer.epoch=3", "Did you mean trainer.epochs?"),
        ("model=svm model.backbone=small", "model are: cost, name, smoothing, volume"),
        ("+trainer.epoch=3", "Did you mean trainer.epochs?"),
        ("+color=red", "There is no setting color"),
        ("model.backbone=vgg", "'resnet18'"),
        ("model.channels=[]", "model.channels is empty"),
        ("trainer.epochs=0", "greater than or equal to 1"),
        ("trainer.epochs=2.5", "valid integer"),
        ("trainer.learning_rate=nan", "finite"),
        ("trainer.device=tpu", "'auto', 'cpu' or 'cuda'"),
        ("cv.folds=1", "greater than or equal to 2"),
        ("preprocess.spacing=-2", "preprocess.spacing=-2 is not valid"),
        ("seed=0,1", "add -m"),
        ("svm", "key=value"),
        ("model._target_=nowhere.Model", "cannot be imported"),
        ("data=adni1", "ADNI"),
        ("trainer.augmentation.shif=1", "Did you mean trainer.augmentation.shift"),
        ("model.backbone=resnet18 model.pretrained=/no/such.pth", "/no/such.pth"),
        ("cv.only=[0", "cv.only=[0 is not valid"),
    ],
)
def test_invalid_override_is_rejected_before_any_write(
    arguments, expected, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADX_CACHE", str(tmp_path / "cache"))
    assert main(["train", *arguments.split()]) == 2
    message = capsys.readouterr().err
    assert message.startswith("adx: ") and expected in message
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "path",
    [
        *("a b.csv", "é/ü.csv", "a,b=c/[1] (x).csv", "it's.csv", "2024", r"C:\scans\a.csv"),
        *("~scans.csv", "'s-Hertogenbosch/a.csv"),
    ],
)
def test_quote_paths_preserves_special_characters(path):
    assert make_config(*quote_paths(["data=table", f"data.path={path}"]))["data"]["path"] == path


@pytest.mark.parametrize("name", ["régions (1).tsv", "fmriprep[old]", "a=b.nii", "a,b.pt", "[1]"])
def test_existing_file_name_is_parsed_literally(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).touch()
    assert parse_override_values([f"+model.my_weights={name}"]) == {"model.my_weights": name}


def test_existing_directory_name_is_not_interpolated(tmp_path):
    (directory := tmp_path / "${x} a").mkdir()
    assert make_config("data=adni", f"data.root={directory}")["data"]["root"] == str(directory)


def test_outputs_override_is_not_swept():
    assert quote_paths(["-m", "outputs=Zoë, v=2/out"])[1] == "outputs='Zoë, v=2/out'"


def test_parse_override_values_converts_types(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    assert parse_override_values(
        ["hydra.launcher.setup=[source /a/b]", "outputs=~", "checks.labels=true"]
    ) == {
        "hydra.launcher.setup": ["source /a/b"],
        "outputs": "/home/a",
        "checks.labels": True,
    }


def test_quote_paths_preserves_sweep_syntax(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    assert quote_paths(["-m", "atlas.names=é.tsv,~/b.tsv", "seed=range(2)"])[1:] == [
        "atlas.names='é.tsv','/home/a/b.tsv'",
        "seed=range(2)",
    ]


@pytest.mark.parametrize(
    ("model_name", "text", "expected"),
    [
        ("svm", "cost: 9", "svm.yaml would be ignored"),
        ("custom", "cost: [9", "custom.yaml"),
        ("custom", "cost: 9", "Did you mean model.cost?"),
    ],
)
def test_error_in_user_config_directory_is_reported(model_name, text, expected, tmp_path, capsys):
    (directory := tmp_path / "lab=é" / "model").mkdir(parents=True)
    (directory / f"{model_name}.yaml").write_text(text)
    overrides = [f"model={model_name}", f"model.{'cost' if model_name == 'svm' else 'cots'}=1"]
    assert main(["train", "-cd", str(directory.parent), *overrides, f"outputs={tmp_path}"]) == 2
    assert expected in capsys.readouterr().err


def test_unknown_key_is_reported_without_slow_imports():
    code = "import sys, adx.cli; adx.cli.main(['train', 'modle=graz']); print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "Did you mean model?" in result.stderr
    assert not {"numpy", "pydantic", "mlflow", "torch"} & set(result.stdout.split())


@pytest.fixture
def list_sweep_jobs(monkeypatch, tmp_path):
    """A function that returns the configuration of each sweep job, without running the jobs."""

    def list_jobs(*overrides):
        jobs = []
        monkeypatch.setattr(launch, "_run_job", lambda command, config, *args: jobs.append(config))
        monkeypatch.setattr(
            "adx.launch.sweep_summary.write_sweep_summary", lambda status_store: None
        )
        assert main(["train", "-m", *overrides, f"outputs={tmp_path}"]) == 0
        return [ExperimentConfig.from_config(config) for config in jobs]

    return list_jobs


def test_graz_experiment_expands_to_expected_jobs(list_sweep_jobs):
    *networks, volumetry = list_sweep_jobs("experiment=graz", "data=adni1")
    assert volumetry.model.name == "volumetry"
    assert {(job.trainer.epochs, job.preprocess.spacing) for job in networks} == {(60, 1)}
    actual = [(job.preprocess.name, job.preprocess.keep, job.model.guidance) for job in networks]
    assert sorted(actual) == [
        (space, *variant)
        for space in ("native", "rigid", "syn")
        for variant in (("brain", 0), ("head", 0), ("head", 1))
    ]


def test_jal_experiment_expands_to_expected_jobs(list_sweep_jobs):
    jobs = {job.model.name: job for job in list_sweep_jobs("experiment=jal", "data=oasis3")}
    assert {(job.task.name, job.data.visits) for job in jobs.values()} == {
        ("cdr_four_stages", "first")
    }
    assert "jacobian" in jobs.pop("log_jacobian").model.needs
    for fusion in ("mri", "early", "late"):
        job = jobs.pop(f"jal-{fusion}-warped-paper")
        assert (job.model.fusion, job.model.preset, job.preprocess.warped) == (
            fusion,
            "paper",
            True,
        )
        assert job.model.penalty > 0
    actual = {
        name: (job.model.fusion, job.preprocess.warped, job.model.penalty > 0)
        for name, job in jobs.items()
    }
    assert actual == {
        f"jal-{fusion}-{space}-{loss}": (fusion, space == "warped", loss == "penalised")
        for fusion in ("mri", "early", "late")
        for space in ("affine", "warped")
        for loss in ("plain", "penalised")
    }
    assert {(job.model.mri, job.trainer.epochs) for job in jobs.values()} == {("image", 20)}
