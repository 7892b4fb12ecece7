"""The `adx` command. Slow imports are deferred until a subcommand runs."""

import argparse
import gc
import os
import sys
from collections import defaultdict
from collections.abc import Sequence

from adx import __version__, api
from adx.errors import InputError, JobError, translate_disk_errors
from adx.storage.paths import expand_user

GC_THRESHOLD = 50_000
USAGE_EXAMPLES = """examples:
  adx train                                   PIMPNet on synthetic scans
  adx train model=pimpnet data=adni1 data.root=~/Downloads/ADNI
  adx train data=table data.path=scans.csv preprocess=none
  adx train -m model=pimpnet,svm cv.seed=0,1  a sweep
  adx train --help                            every choice and setting
  adx compare outputs --out comparison
  adx predict RUN scan.nii.gz --age 74 --out predicted
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return 0 on success, 2 for invalid input, 130 after Ctrl-C, else 1."""
    if arguments is None:  # Not called as a library, so it may tune the interpreter.
        arguments = sys.argv[1:]
        # Imports create long-lived objects, and scanning them for cycles at the default threshold
        # takes a third of the start-up time.
        gc.set_threshold(GC_THRESHOLD)
    try:
        if arguments and arguments[0] in ("train", "prepare"):
            from adx.launch.main import launch_command

            launch_command(arguments[0], arguments[1:])
            return 0
        options = _build_parser().parse_args(arguments)
        with translate_disk_errors():
            options.run(options)
    except (InputError, JobError) as error:
        print(f"adx: {error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        print("\nadx: Interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0


def _run_compare(options: argparse.Namespace) -> None:
    api.compare(*options.runs, out=options.out, rename=dict(options.rename))


def _run_predict(options: argparse.Namespace) -> None:
    values, keywords = options.scans, {"out": options.out, "trust": options.trust}
    if not any(value.startswith("data=") and not os.path.lexists(value) for value in values):
        api.predict(options.run_directory, *values, ages=options.age, cts=options.ct, **keywords)
    elif options.age or options.ct:
        raise InputError("With data=, ages and CTs come from the cohort. Remove --age and --ct.")
    else:
        overlap = {"leave_out_seen": options.leave_out_seen, "other_people": options.other_people}
        api.validate(options.run_directory, *values, outputs=options.outputs, **overlap, **keywords)


def _run_edit(options: argparse.Namespace) -> None:
    off = defaultdict(list)
    for value in options.off:
        fold, _, prototype = value.partition(":")
        if not (fold.isdecimal() and prototype.isdecimal()):
            raise InputError(f"Cannot read --off {value}. Write FOLD:PROTOTYPE, such as 0:12.")
        off[int(fold)].append(int(prototype))
    api.edit(
        options.run_directory, off, out=options.out, outputs=options.outputs, trust=options.trust
    )


def _run_track(options: argparse.Namespace) -> None:
    from adx.tracking.sync import sync_pending_runs

    print(f"Runs synchronized with the store: {sync_pending_runs(options.outputs)}")


def _run_ui(options: argparse.Namespace) -> None:
    from adx.tracking.ui import serve_ui

    serve_ui(options.outputs, options.port, options.sweep)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adx",
        description="Cross-validate explainable Alzheimer's classifiers on brain scans.",
        epilog=USAGE_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"adx {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    commands.add_parser("train", help="cross-validate a model, preparing the scans first")
    commands.add_parser("prepare", help="read, preprocess and check the scans, without training")

    compare = commands.add_parser("compare", help="tabulate runs, with intervals and paired tests")
    compare.add_argument("runs", nargs="+", metavar="RUN_OR_SWEEP", help="or a directory of runs")
    compare.add_argument(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("ROW", "NAME"),
        help="rename a row, given its model name, number or full label; may be repeated",
    )
    compare.set_defaults(run=_run_compare)

    predict = commands.add_parser("predict", help="apply a run to new scans, or to another cohort")
    predict.add_argument("run_directory", metavar="RUN")
    predict.add_argument("scans", nargs="+", metavar="SCAN", help="file, DICOM directory, data=...")
    for flag, value_type, help_text in (
        ("--age", float, "in years; give it once for all scans, or once per scan"),
        ("--ct", str, "once per scan, for a model that reads CT"),
    ):
        predict.add_argument(flag, type=value_type, action="append", default=[], help=help_text)
    for flag, help_text in (
        ("--leave-out-seen", "exclude the run's training subjects from the cohort"),
        ("--other-people", "ids shared with the training cohort are different subjects"),
    ):
        predict.add_argument(flag, action="store_true", help=help_text)
    predict.add_argument(
        "--outputs", help="with data=: the store's directory; the run's by default"
    )
    predict.set_defaults(run=_run_predict)

    edit = commands.add_parser("edit", help="disable prototypes, and evaluate a run again")
    edit.add_argument("run_directory", metavar="RUN")
    edit.add_argument("--off", nargs="+", required=True, metavar="FOLD:PROTOTYPE")
    edit.set_defaults(run=_run_edit)

    ui = commands.add_parser("ui", help="show the runs in MLflow, on loopback only")
    ui.add_argument("--port", type=int, default=5000, help="default: 5000")
    ui.add_argument("--sweep", type=expand_user, metavar="DIR", help="open on this sweep's ranking")
    ui.set_defaults(run=_run_ui)
    track = commands.add_parser("track", help="log pending runs to MLflow, as after an outage")
    track.set_defaults(run=_run_track)

    for command in (compare, predict, edit):
        command.add_argument("--out", required=True, metavar="DIR", help="the output directory")
    for command in (predict, edit):
        command.add_argument("--trust", action="store_true", help="load classes from outside adx")
    for command in (edit, ui, track):
        command.add_argument("--outputs", type=expand_user, default="outputs", help="as for train")
    return parser
