"""Read access to the MLflow tracking store of a test."""

from mlflow import MlflowClient

from adx.tracking.client import get_tracking_uri


def disable_pages(patch):
    """Make runs in this process write empty HTML pages, which take most of a tiny run's time."""
    patch.setattr("adx.report.qc_report.write_qc_report", lambda path, *_: path.touch())
    patch.setattr("adx.report.sections.examples.render_examples", lambda *_: "")
    patch.setattr(
        "adx.report.run_report.write_report",
        lambda directory, *_, **__: (directory / "report.html").touch(),
    )


def _search_runs(output_directory):
    client = MlflowClient(get_tracking_uri(output_directory))
    return client, client.search_runs([client.get_experiment_by_name("adx").experiment_id])


def read_tracked_runs(output_directory):
    """Return an MLflow client, and the fold runs and then the parent runs, each sorted by name."""
    client, runs = _search_runs(output_directory)
    runs = [run for run in runs if "adx.summary" not in run.data.tags]
    return client, sorted(runs, key=lambda r: ("adx.fold" not in r.data.tags, r.info.run_name))


def read_parent_runs(output_directory):
    """Return the parent runs, by the name of their directory."""
    runs = _search_runs(output_directory)[1]
    return {run.data.tags["directory"]: run for run in runs if "directory" in run.data.tags}


def read_all_metrics(output_directory, parent):
    """Return the metrics of the child run of `parent` that mirrors `metrics.json`."""
    (child,) = (
        run
        for run in _search_runs(output_directory)[1]
        if "adx.summary" in run.data.tags
        and run.data.tags["mlflow.parentRunId"] == parent.info.run_id
    )
    return child.data.metrics
