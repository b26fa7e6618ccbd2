"""A run counts only for its own environment and its own parameters."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowFilter

from slotwise.pipelines.schedule.environment import Environment
from tests.support.git import git
from tests.support.pipelines import write
from tests.support.processes import wait_until

DAY = "2026-01-30"
RANGE = ["--from", DAY, "--to", DAY]
CATCH_UP = {"catchup": True, "schedule": {"cron": "0 2 * * *", "start": DAY, "end": DAY}}


@pytest.fixture
def client(server):
    with get_client(sync_client=True) as connected:
        yield connected


class Project:
    """A pipeline that notes each load, with the platform files dev.yaml and prod.yaml."""

    def __init__(self, slotwise, client, step, name):
        self._slotwise, self._client, self._step, self.name = slotwise, client, step, name
        self.flow = FlowFilter(name={"any_": [name]})
        self.platform("dev")
        self.platform("prod")
        self.pipeline()

    def platform(self, file, **keys):
        write(f"{file}.yaml", json.dumps({"work_pool": self.name, "vars": {"db": file}, **keys}))

    def pipeline(self, load="${{ vars.db }}", **keys):
        parameters = {name: {"default": "all"} for name in ("limit", "key")}
        task = self._step("load", param={"name": load + " ${{ parameters.limit }} ${{ parameters.key }}"})
        keys = {"name": self.name, "schedule": "0 2 * * *", "parameters": parameters, "tasks": [task], **keys}
        write("p.yaml", json.dumps(keys))

    def __call__(self, command, platform, *flags, file="p.yaml"):
        chosen = ["--platform", f"{platform}.yaml"] if platform else []
        return self._slotwise("pipeline", command, file, *chosen, *flags, "--format", "json")

    def rows(self, *arguments):
        result = self(*arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def run(self, platform, *flags):
        return self.rows("run", platform, "--date", DAY, *flags)

    def action(self, platform):
        """What a backfill of the day would do."""
        return self.rows("backfill", platform, *RANGE, "--plan")[0]["action"]

    def deploy(self, platform):
        [row] = self.rows("deploy", platform)
        return row["deployment"].replace(self.name, "p"), row["state"]

    def deployments(self):
        return {each.name: each for each in self._client.read_deployments(flow_filter=self.flow)}

    def runs(self):
        return self._client.read_flow_runs(flow_filter=self.flow)

    def wait(self, platform, **keys):
        """Run a pipeline that waits for this one's success."""
        task = {"name": "ready", "wait": {"pipeline": self.name, "poll": 0.1, "timeout": 120, **keys}}
        write(
            "after.yaml", json.dumps({"name": f"{self.name}-after", "schedule": "0 3 * * *", "tasks": [task]})
        )
        return self("run", platform, "--date", DAY, "--rerun", file="after.yaml")


@pytest.fixture
def project(slotwise, client, step, unique):
    client.create_work_pool(WorkPoolCreate(name=unique, type="process"))
    yield (made := Project(slotwise, client, step, unique))
    for each in made.deployments().values():
        client.delete_deployment(each.id)


def test_a_run_with_one_platform_file_does_not_count_for_another(project, step):
    project.run("dev")

    held = project.wait("prod", timeout=3)
    project.rows("backfill", "prod", *RANGE)

    assert held.returncode == 1 and "no such run in the environment prod.yaml@" in held.stderr
    assert step.names == ["dev all all", "prod all all"]
    assert project.wait("prod").returncode == 0


def test_a_deploy_with_one_platform_file_does_not_overwrite_anothers(project):
    assert project.deploy("prod") == ("p/p", "created")
    before = project.deployments()[project.name]

    refused = project("deploy", "dev")
    project.platform("dev", environment="dev")
    assert project.deploy("dev") == ("p/dev", "created")
    for file in ("p.yaml", "prod.yaml"):
        Path(file).unlink()
    Path("dev.yaml").replace("platform.yaml")
    assert project("deploy", None, "--prune", file=".").returncode == 0

    assert refused.returncode == 1 and "`environment: NAME`" in refused.stderr
    assert [each.version for each in project.deployments().values()] == [before.version]


def test_the_runs_that_prefect_schedules_belong_to_the_deployments_environment(project, client):
    project.platform("prod", environment="prod")
    project.deploy("prod")

    client.request("POST", f"/deployments/{project.deployments()['prod'].id}/schedule").raise_for_status()

    assert {Environment.of(run).name for run in wait_until(project.runs)} == {"prod"}


def test_no_history_is_lost_by_an_edit_another_checkout_or_the_key(project, client, tmp_path, monkeypatch):
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", f"https://example.com/{project.name}.git")
    project.run("prod")
    project.deploy("prod")
    for run in project.runs():
        client.delete_flow_run(run.id)

    project.platform("prod", vars={"db": "edited"})
    assert project.action("prod") == "keep"

    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path.with_name(project.name)))
    assert (project.action("prod"), project.deploy("prod")) == ("keep", ("p/p", "updated"))

    project.platform("prod", environment="prod")
    assert (project.action("prod"), project.deploy("prod")) == ("keep", ("p/p", "updated"))
    assert Environment.of(project.deployments()[project.name]).name == "prod"
    assert project.action("dev") == "run"


def test_a_deployed_pipeline_that_gains_a_platform_file_catches_nothing_up_again(project, client):
    client.create_work_pool(WorkPoolCreate(name="slotwise", type="process"), overwrite=True)
    Path("platform.yaml").unlink()
    project.pipeline("any", **CATCH_UP)
    project.run(None)
    project.deploy(None)

    project.platform("platform")

    assert project.deploy(None) == ("p/p", "updated")
    assert (len(project.runs()), project.action(None)) == (1, "keep")


def test_a_trial_with_other_parameters_counts_neither_for_a_catch_up_nor_for_a_wait(project):
    project.pipeline(**CATCH_UP)
    project.run("prod", "--param", "limit=5")

    project.deploy("prod")

    [made_up] = [run for run in project.runs() if run.deployment_id]
    assert made_up.expected_start_time == datetime(2026, 1, 30, 2, tzinfo=UTC)
    assert "its run is Scheduled" in project.wait("prod", timeout=3).stderr
    assert "no such run" in project.wait("prod", timeout=3, param={"limit": 6}).stderr
    assert project.wait("prod", param={"limit": 5}).returncode == 0


def test_a_name_that_fits_runs_of_different_work_is_refused_with_their_ids(project, slotwise):
    Path("fail-prod eu all").touch()
    assert project("run", "prod", "--date", DAY, "--param", "limit=eu").returncode == 1
    project.run("prod", "--param", "key=eu")
    [name] = {run.name for run in project.runs()}

    result = slotwise("resume", name)

    assert result.returncode == 1
    assert all(str(run.id) in result.stderr for run in project.runs())
    assert "limit=eu" in result.stderr and "key=eu" in result.stderr


def test_the_commands_show_the_environment_and_take_it(project, slotwise):
    project.platform("prod", environment="prod")
    project.run("dev")
    project.run("prod")
    name = f"{project.name} {DAY}"

    def listed(*flags):
        rows = json.loads(slotwise("runs", "--pipeline", project.name, *flags, "--format", "json").stdout)
        return {row["environment"].partition("@")[0]: row["id"] for row in rows}

    ids = listed()
    assert list(ids) == ["prod", "dev.yaml"]
    assert listed("--environment", "dev.yaml") == {"dev.yaml": ids["dev.yaml"]}
    shown = slotwise("status", name, "--environment", "prod")
    assert f"({ids['prod']}) in prod" in shown.stdout + shown.stderr
    for command in ("status", "logs", "resume", "cancel"):
        assert "different work" in slotwise(command, name).stderr
        assert "in the environment test" in slotwise(command, name, "--environment", "test").stderr
