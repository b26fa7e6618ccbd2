"""Each contestant's environment and servers, made ready before the clock starts."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from benchmarks.harness import Measured, kill_tree, measure
from benchmarks.peers.jobs.work import SLOTS
from tests.support.environment import ROOT
from tests.support.processes import BIN, free_port, prefect_server, running, wait_until

_HERE = Path(__file__).parent
_JOBS = _HERE / "jobs"


@dataclass(frozen=True)
class Contestant:
    """`venv` names a file of requirements/; without one, the contestant runs in this environment."""

    title: str
    venv: str | None
    command: Sequence[object]
    server: str | None = None


CONTESTANTS = {
    "bare": Contestant("Bare Python", "pandas", ["python", _JOBS / "bare.py"]),
    "slotwise": Contestant("slotwise", None, ["python", _JOBS / "with_slotwise.py"], "prefect"),
    "prefect": Contestant("Plain Prefect", "prefect", ["python", _JOBS / "with_prefect.py"], "prefect"),
    "dagster": Contestant("Dagster", "dagster", ["python", _JOBS / "with_dagster.py"]),
    "airflow": Contestant(
        "Airflow, scheduler", "airflow", ["python", _JOBS / "trigger_airflow.py"], "airflow"
    ),
    "airflow-test": Contestant("Airflow, dags test", "airflow", ["airflow", "dags", "test"]),
    "no-server": Contestant("slotwise, no server", None, []),
    "temporary-server": Contestant(
        "slotwise, Prefect's temporary server", None, ["python", _JOBS / "with_slotwise.py"]
    ),
}


@dataclass
class Arena:
    """Where one contestant runs, cut off from the user's own settings."""

    bin: Path
    folder: Path
    env: dict[str, object]
    workers: list[int] = field(default_factory=list)
    """Servers that run the tasks themselves, whose memory is therefore the contestant's."""

    def run(self, command: Sequence[object], limit: float | None = None) -> Measured:
        program = [self.bin / str(command[0]), *command[1:]]
        measured = measure(program, self.env, self.folder, limit, self.workers)
        if measured.code:
            raise RuntimeError(f"{program} failed:\n{measured.stdout[-2000:]}\n{measured.stderr[-4000:]}")
        return measured


@contextmanager
def arena(contestant: Contestant, folder: Path, settings: Mapping[str, object]) -> Iterator[Arena]:
    """`settings` are the variables that jobs/ reads. A server keeps them for as long as it runs."""
    home = folder / "home"
    home.mkdir(parents=True)
    (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    programs = venv(contestant.venv) if contestant.venv else BIN
    env: dict[str, object] = {
        **{name: None for name in os.environ if name.startswith(("PREFECT", "AIRFLOW", "DAGSTER", "OTEL"))},
        **dict.fromkeys(["AIRFLOW_HOME", "DAGSTER_HOME", "PREFECT_HOME"], home),
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": None,
        "PYTHONPATH": _JOBS,
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": 180,
        **settings,
    }
    place = Arena(programs, folder, env)
    with ExitStack() as stack:
        if contestant.server == "prefect":
            env["PREFECT_API_URL"] = stack.enter_context(prefect_server(home))
        elif contestant.venv == "airflow":
            _prepare_airflow(place, stack, serve=bool(contestant.server))
        yield place


def venv(name: str) -> Path:
    """The folder of a peer's programs. Its environment is built again whenever its requirements change."""
    folder = ROOT / ".tools" / "peers" / name
    pins = _HERE / "requirements" / f"{name}.txt"
    wanted = pins.read_text() + pins.with_name("pandas.txt").read_text()
    built = folder / "built"
    if not built.exists() or built.read_text() != wanted:
        print(f"Building the environment of {name}", file=sys.stderr)
        uv = shutil.which("uv", path=BIN) or "uv"
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", folder, "-r", pins]
        subprocess.run([uv, *map(str, install)], check=True)
        built.write_text(wanted)
    return folder / "bin"


def _prepare_airflow(place: Arena, stack: ExitStack, serve: bool) -> None:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    defaults = {
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__DAGS_FOLDER": _JOBS / "dags",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__MAX_MAP_LENGTH": 100_000,
        # The fan-out's task has its own limit, and spare workers let the scheduler refill it sooner.
        "AIRFLOW__CORE__PARALLELISM": 2 * SLOTS if "PEER_SLEEPS" in place.env else SLOTS,
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
    }
    place.env = defaults | place.env
    place.run(["airflow", "db", "migrate"])
    place.run(["airflow", "dags", "reserialize"])
    if not serve:
        return
    log = stack.enter_context((place.folder / "airflow.log").open("w"))
    servers = []
    # The scheduler's log server would listen on every interface.
    for command in (
        ["api-server", "--host", "127.0.0.1", "--port", port],
        ["scheduler", "--skip-serve-logs"],
    ):
        program = [place.bin / "airflow", *command]
        servers.append(
            stack.enter_context(running(program, place.env, cwd=place.folder, stdout=log, stderr=log))
        )
        stack.callback(kill_tree, servers[-1].pid)

    def healthy() -> bool:
        if any(server.poll() is not None for server in servers):
            raise RuntimeError(f"Airflow did not start:\n{Path(log.name).read_text()[-4000:]}")
        try:
            return bool(httpx.get(f"{url}/api/v2/monitor/health").json()["scheduler"]["status"] == "healthy")
        except httpx.TransportError:
            return False

    wait_until(healthy, "Airflow")
    place.workers += [server.pid for server in servers]
    place.run(["python", _JOBS / "trigger_airflow.py", "warmup"], limit=180)
