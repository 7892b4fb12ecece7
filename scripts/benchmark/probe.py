"""Run an unmodified `adx` command, and write the duration of each of its phases to a JSON file.

python -m scripts.benchmark.probe FILE all|first train ...

The file contains the seconds per phase, and the Unix time of the first training step under
`FIRST_STEP`. With `first`, the process exits at that step.
"""

import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import CodeType

import adx.cli

FIRST_STEP = "first step"
PHASES = {
    "cohort/assemble.py:assemble_cohort": "Cohort assembly",
    "experiment/dataset.py:load_scans": "Preprocessing or cache verification",
    "experiment/prepare.py:write_qc_files": "Quality control report",
    "training/stages.py:run_stages": "Training",
    "methods/pimpnet/gallery.py:build_gallery": "Prototype gallery",
    "experiment/fold.py:run_fold": "Other fitting",
    "experiment/fold.py:evaluate_fold": "Evaluation and explanations",
    "experiment/explanations.py:_write_maps": "Attribution maps",
    "experiment/explanations.py:run_sanity_checks": "Sanity checks",
    "experiment/cross_validation.py:write_run_summary": "Summary and report",
    "tracking/tracker.py:Tracker.__init__": "Waiting for MLflow",
    "tracking/tracker.py:Tracker.finish_run": "Waiting for MLflow",
    "experiment/cross_validation.py:_train_folds.<locals>.on_progress": FIRST_STEP,
}
"""The phase of each `path:qualified name` in adx. A nested phase is excluded from its parent."""
_PACKAGE_PREFIX = f"{Path(adx.__file__).parent}/"


def main() -> int:
    """Run the adx command in `sys.argv` under `sys.monitoring`, and return its exit status."""
    timings: dict[str, float] = defaultdict(float)
    phase_stack: list[str] = []
    output_path, mode = Path(sys.argv.pop(1)), sys.argv.pop(1)
    last_event_time = time.time()

    def record_event(code: CodeType, *, is_entry: bool) -> object:
        nonlocal last_event_time
        phase = PHASES.get(f"{code.co_filename.removeprefix(_PACKAGE_PREFIX)}:{code.co_qualname}")
        if phase == FIRST_STEP:
            timings.setdefault(FIRST_STEP, time.time())
            if mode == "first":
                output_path.write_text(json.dumps(timings))
                os._exit(0)
        if phase in (None, FIRST_STEP):
            return sys.monitoring.DISABLE  # Limits the overhead to one callback per function.
        if phase_stack:
            timings[phase_stack[-1]] += time.time() - last_event_time
        if is_entry:
            phase_stack.append(str(phase))
        else:
            phase_stack.pop()
        last_event_time = time.time()
        return None

    monitoring, tool_id = sys.monitoring, sys.monitoring.PROFILER_ID
    start_event, return_event = monitoring.events.PY_START, monitoring.events.PY_RETURN
    monitoring.use_tool_id(tool_id, "adx")
    monitoring.register_callback(
        tool_id, start_event, lambda code, *_: record_event(code, is_entry=True)
    )
    monitoring.register_callback(
        tool_id, return_event, lambda code, *_: record_event(code, is_entry=False)
    )
    monitoring.set_events(tool_id, start_event | return_event)
    status = adx.cli.main()
    output_path.write_text(json.dumps(timings))
    return status


if __name__ == "__main__":
    raise SystemExit(main())
