"""Tests of the resources that `hydra/launcher=submitit_slurm` requests from a mock Slurm."""

import os
import re

import pytest

from adx.cli import main
from adx.launch.slurm_resources import can_use_gpu
from tests.support.config import TINY_PHANTOM, list_choices, make_config

DEFAULT_OPTIONS = {"cpus-per-task": "8", "mem": "32GB", "time": "240"}
GPU_OPTIONS = {"gpus-per-node": "1"}
pytestmark = pytest.mark.integration

SLURM_OVERRIDE = "hydra/launcher=submitit_slurm"


@pytest.fixture
def install_sbatch(tmp_path, monkeypatch):
    def install_scripts(sbatch, srun="", sacct=""):
        scripts = {"sbatch": sbatch, "srun": srun, "sacct": sacct, "scancel": ""}
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install_scripts


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train", DEFAULT_OPTIONS | GPU_OPTIONS),
        ("train model=svm,age", DEFAULT_OPTIONS),
        ("train model=svm,graz", DEFAULT_OPTIONS | GPU_OPTIONS),
        ("train experiment=graz", DEFAULT_OPTIONS | GPU_OPTIONS),
        ("train experiment=znn", DEFAULT_OPTIONS),
        ("train trainer.device=cpu", DEFAULT_OPTIONS),
        ("train hydra.launcher.gpus_per_node=0", DEFAULT_OPTIONS),
        ("prepare", DEFAULT_OPTIONS),
        (
            "train hydra.launcher.gres=gpu:1 hydra.launcher.mem_per_cpu=2G "
            "hydra.launcher.cpus_per_task=2 hydra.launcher.timeout_min=60",
            {"gres": "gpu:1", "mem-per-cpu": "2G", "cpus-per-task": "2", "time": "60"},
        ),
    ],
)
def test_sbatch_options_match_job_requirements(tmp_path, install_sbatch, command, expected):
    install_sbatch(f'cp "$1" {tmp_path}/submitted.sh; exit 1')
    assert main([*command.split(), "-m", SLURM_OVERRIDE, f"outputs={tmp_path}"]) == 2
    script = (tmp_path / "submitted.sh").read_text()
    assert (
        dict(re.findall(r"#SBATCH --((?:cpus|gpus|gres|mem|time)[\w-]*)=(.*)", script)) == expected
    )


def test_only_networks_can_use_gpu():
    networks = {
        model for model in list_choices("model") if can_use_gpu(make_config(f"model={model}"))
    }
    assert networks == {"blackbox", "cnn", "graz", "jal", "pimpnet", "pipnet"}


def test_submitted_job_without_its_gpu_does_not_train(tmp_path, install_sbatch, capsys):
    script = tmp_path / "submitted.sh"
    run_job = f"CUDA_VISIBLE_DEVICES= SLURM_JOB_ID=1 bash {script}; touch {tmp_path}/ended"
    install_sbatch(
        f'cp "$1" {script}; ({run_job}) >{tmp_path}/job.log 2>&1 & echo Submitted batch job 1',
        srun='shift 5; exec "$@"',
        sacct=f"echo 'JobID|State|NodeList'; [ ! -e {tmp_path}/ended ] || echo '1|FAILED|node'",
    )
    assert main(["train", "-m", *TINY_PHANTOM, SLURM_OVERRIDE, f"outputs={tmp_path}"]) == 2
    assert "requested a GPU" in capsys.readouterr().err
    assert not list(tmp_path.glob("pimpnet-*"))


def test_user_batch_script_without_its_gpu_does_not_train(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert main(["train", *TINY_PHANTOM, f"outputs={tmp_path}"]) == 2
    assert "requested a GPU" in capsys.readouterr().err
