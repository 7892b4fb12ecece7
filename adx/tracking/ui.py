"""`adx ui`: the MLflow UI on loopback, behind a token."""

import os
import re
import secrets
import socket
import stat
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from adx.errors import InputError
from adx.runs.sweep_status import SweepStatusStore
from adx.tracking import client
from adx.tracking.database import DATABASE_FILE, get_artifact_uri
from adx.tracking.sync import register_sweep, sync_pending_runs
from adx.tracking.views import build_server_link, save_views

LOOPBACK_ADDRESS = "127.0.0.1"
_GATEWAY_PATH = "/ajax-api/2.0/mlflow/gateway-proxy"
_START_PATH = "/start"
# On a first visit the UI opens the panel of its assistant, which is disabled, over the scores.
# A run's page would open in the workflow for language models.
_START_PAGE = """<!doctype html><title>adx</title><script>
try {
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  localStorage.setItem("mlflow.assistant.panelOpen_v1", "false");
  localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
} finally {
  location.replace("/" + location.hash);
}
</script>"""
_SERVER_ENVIRONMENT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Workers that viewing never needs.
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",  # Prices of language models, from the web.
}

_ALLOWED_ROUTES = re.compile(
    r"""/( | health | version | static-files/.+ | get-artifact | graphql
    | ajax-api/3\.0/mlflow/(server-info | ui-telemetry)
    | (ajax-)?api/2\.0/mlflow/(
        artifacts/(list | presigned-download-url)
        | metrics/get-history(-bulk | -bulk-interval)?
        | runs/(get | search | update | delete | restore | set-tag | delete-tag)
        | experiments/(get | get-by-name | search | search-datasets | update | delete | restore)
        | experiments/(set | delete)-experiment-tag
        | (logged-models | registered-models | model-versions)/search
    ))""",
    re.VERBOSE,
)


def serve_ui(outputs: Path, port: int, sweep_directory: Path | None = None) -> None:
    """Synchronize the store of `outputs`, print a link with a new token, and serve it on `port`.

    Args:
        outputs: The directory of the default store.
        port: The loopback port; 0 selects a free one.
        sweep_directory: The sweep whose table the link opens on; None for all runs.
    """
    sweep = SweepStatusStore(sweep_directory) if sweep_directory else None
    if sweep:
        if not (sweep.directory / "multirun.yaml").is_file():
            raise InputError(
                f"--sweep {sweep.directory} is not the directory of a sweep. Name one of those in "
                f"{outputs / 'sweeps'}."
            )
        register_sweep(outputs, sweep)
    if client.is_server_store(outputs):
        if sweep:
            sync_pending_runs(outputs)
            print(f"Open {build_server_link(outputs, sweep)}")
            return
        raise InputError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} is unavailable ({error}). Choose another --port.") from None
    with listener:
        os.environ.update(_SERVER_ENVIRONMENT)
        if client.is_sqlite_store(outputs):
            sync_pending_runs(outputs)
        if client.is_default_store_missing(outputs):
            raise InputError(
                f"There is no {outputs / DATABASE_FILE}. Run adx train first, or name its "
                "directory with --outputs."
            )
        page = save_views(outputs, sweep)
        token, port = secrets.token_urlsafe(32), listener.getsockname()[1]
        _make_stdout_private()
        link = f"http://{LOOPBACK_ADDRESS}:{port}/?token={token}{page}"
        print(f"MLflow is starting. Ctrl-C stops it. Open {link}", flush=True)
        _run_server(outputs, listener, token)


def _make_stdout_private() -> None:
    """If stdout is redirected to a file, restrict that to its owner, since it gets the token."""
    with suppress(OSError):  # A notebook's stdout has no descriptor.
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), 0o600)


def _run_server(outputs: Path, listener: socket.socket, token: str) -> None:
    # MLflow's own import triggers this warning.
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")
    import uvicorn
    from mlflow.server.asgi import app
    from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR
    from mlflow.server.handlers import initialize_backend_stores

    os.environ[BACKEND_STORE_URI_ENV_VAR] = client.get_tracking_uri(outputs)
    os.environ[ARTIFACT_ROOT_ENV_VAR] = get_artifact_uri(outputs)
    try:
        initialize_backend_stores()
    except Exception as error:  # Each kind of database has its specific exception types.
        raise InputError(client.format_store_error(outputs, error)) from None
    # The lifespan handler only sets up MLflow's assistant, which connects to Docker.
    restricted_app = restrict_access(app, token, listener.getsockname()[1])
    config = uvicorn.Config(restricted_app, workers=1, lifespan="off", ws="none", access_log=False)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def restrict_access(app: ASGIApp, token: str, port: int) -> ASGIApp:
    """Wrap `app` to answer 403 without `token`, and 404 outside the allowlist.

    `/?token=...` sets a session cookie and redirects to the UI. Scripts can instead send the header
    `Authorization: Bearer ...`.

    Args:
        app: MLflow's server.
        token: The secret of this server process.
        port: Part of the cookie's name, because browsers share cookies between a host's ports.
    """
    cookie_name = f"adx-token-{port}"

    def is_valid_token(candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(errors="replace"), token.encode())

    def select_handler(request: HTTPConnection) -> ASGIApp:
        if is_valid_token(request.query_params.get("token", "")):
            redirect = RedirectResponse(_START_PATH, 303)  # The browser keeps the fragment.
            redirect.set_cookie(cookie_name, token, httponly=True, samesite="lax")
            return redirect
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (is_valid_token(request.cookies.get(cookie_name, "")) or is_valid_token(bearer)):
            return PlainTextResponse("Open the link that adx ui printed, with its token.", 403)
        if request.scope["path"] == _START_PATH:
            return HTMLResponse(_START_PAGE)
        if request.scope["path"] == _GATEWAY_PATH:  # The UI reports a 404 from it as an error.
            return JSONResponse({"endpoints": []})
        if not _ALLOWED_ROUTES.fullmatch(request.scope["path"]):
            return PlainTextResponse("adx ui only shows runs.", 404)
        return app

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        await select_handler(HTTPConnection(scope))(scope, receive, send)

    return handle_request
