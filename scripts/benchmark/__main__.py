"""Benchmark adx against its baselines, each implementation in a separate process.

    pimpnet, graz, jal   a training step, against plain PyTorch; needs torch and torchvision only
    affine, syn          all of `adx prepare` on raw --heads, against ANTs at its defaults
    overlap              the registration accuracy of both on --heads: Dice with the template
    peer                 a complete cross-validation, against ClinicaDL 2
    paths                start-up, run phases, tracking, large cohorts, predict and compare

Without a job it runs the training steps, and the registrations if there are --heads.
"""

import argparse
import importlib
from pathlib import Path

JOB_MODULES = {
    **dict.fromkeys(["pimpnet", "graz", "jal"], "steps"),
    **dict.fromkeys(["affine", "syn"], "registration"),
    **{name: name for name in ("overlap", "peer", "paths")},
}


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    """Return the validated options, with `jobs` set to its default if empty."""

    def parse_path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(
        "python -m scripts.benchmark",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--no-baseline", action="store_true", help="time adx only")
    step_group = parser.add_argument_group("training steps")
    step_group.add_argument("--shape", type=int, nargs=3, help="voxels along the RAS axes")
    step_group.add_argument("--batch", type=int, help="batch size; default: the paper's on a GPU")
    step_group.add_argument("--profile", action="store_true", help="list adx's slowest operators")
    registration_group = parser.add_argument_group("registration")
    registration_group.add_argument(
        "--heads", type=parse_path, nargs="+", help="T1 files, or DICOM directories"
    )
    registration_group.add_argument(
        "--keep", type=parse_path, help="cache directory for ANTs' `overlap` results"
    )
    peer_group = parser.add_argument_group("cross-validation")
    peer_group.add_argument(
        "--clinicadl", type=parse_path, metavar="PYTHON", help="interpreter with ClinicaDL 2"
    )
    peer_group.add_argument("--model", choices=["graz", "cnn"], default="graz")
    peer_group.add_argument("--people", dest="subjects", type=int, default=60, help="cohort size")
    peer_group.add_argument("--spacing", type=float, default=4.0, help="in mm")
    peer_group.add_argument("--epochs", type=int, default=8)
    path_group = parser.add_argument_group("paths")
    path_group.add_argument("--parts", nargs="+", choices=["start", "runs", "scale", "compare"])
    path_group.add_argument("--table", type=parse_path, help="cohort table of real, aligned scans")
    path_group.add_argument(
        "--scans", type=int, nargs="+", default=[500, 5000], help="cohort sizes"
    )
    path_group.add_argument(
        "--repeats", type=int, default=3, help="repetitions of the short commands"
    )
    options = parser.parse_args(arguments)

    options.jobs = options.jobs or list(JOB_MODULES)[: 5 if options.heads else 3]
    for job in options.jobs:
        if job not in JOB_MODULES:
            parser.error(f"unknown job {job}; choose from {', '.join(JOB_MODULES)}")
        if JOB_MODULES[job] in ("registration", "overlap") and not options.heads:
            parser.error(f"{job} needs --heads")
        if job == "peer" and not (options.clinicadl or options.no_baseline):
            parser.error("peer needs --clinicadl; see docs/speed.md for its installation")
    if options.heads and len({head.name for head in options.heads}) < len(options.heads):
        parser.error("two --heads have the same file name")
    return options


def main(arguments: list[str] | None = None) -> None:
    """Run the jobs that the command line `arguments` name."""
    options = parse_arguments(arguments)
    for job in options.jobs:
        importlib.import_module(f"scripts.benchmark.{JOB_MODULES[job]}").run_benchmark(job, options)


if __name__ == "__main__":
    main()
