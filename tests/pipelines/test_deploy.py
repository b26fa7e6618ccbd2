import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowFilter
from prefect.exceptions import Abort
from prefect.states import Running, Scheduled
from ruamel.yaml import YAML

from slotwise.pipelines.schedule.admission import admit
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.settings import Settings
from slotwise.pipelines.schedule.ticks import Ticks
from tests.support.cloud import Cloud, route
from tests.support.environment import ROOT
from tests.support.git import commit, git
from tests.support.pipelines import AWKWARD, AWKWARD_YAML, RECORDER, recorded, write
from tests.support.processes import BIN, running, wait_until


@pytest.fixture
def add(unique):
    def pipeline(path, more="", task="stocks: "):
        return write(path, f"name: {unique}-{Path(path).stem}\n{more}\ntasks: [{{name: t, {task}}}]\n")

    return pipeline


def test_deploying_again_changes_only_what_changed(add, deploy, deployed):
    add("a.yaml", "schedule: {cron: 0 2 1 1 *, timezone: Europe/Paris}")
    add("b.yaml", task="sql: {file: b.sql, connection: b.duckdb}")
    write("b.sql", "SELECT 1")
    assert deploy() == {"a": "created", "b": "created"}
    before = deployed()
    assert before["a"].schedules[0].schedule.timezone == "Europe/Paris"

    assert deploy() == {"a": "unchanged", "b": "unchanged"}
    assert [(each.updated, each.schedules) for each in map(deployed().get, "ab")] == [
        (each.updated, each.schedules) for each in map(before.get, "ab")
    ]

    write("b.sql", "SELECT 2")
    assert deploy() == {"a": "unchanged", "b": "updated"}
    add("a.yaml")
    assert deploy() == {"a": "updated", "b": "unchanged"}
    assert deployed()["a"].schedules == []


def test_an_update_keeps_what_operators_set(add, deploy, deployed, client):
    add("a.yaml", "schedule: 0 2 1 1 *")
    deploy()
    first = deployed()["a"]
    client.update_deployment(
        first.id, DeploymentUpdate(paused=True, concurrency_limit=1, job_variables={"env": {"A": "1"}})
    )
    client.update_deployment_schedule(first.id, first.schedules[0].id, active=False)

    add("a.yaml", "schedule: 0 3 1 1 *")
    assert deploy() == {"a": "updated"}

    now = deployed()["a"]
    assert (now.paused, now.schedules[0].active, now.global_concurrency_limit.limit) == (True, False, 1)
    assert now.job_variables == {"env": {"A": "1"}}


def test_nothing_changes_when_any_file_is_bad_too_large_or_anothers(add, deploy, deployed, client, unique):
    add("a.yaml")
    add("z.yaml", "schedule: often")
    assert "z.yaml:2" in deploy()

    add("z.yaml", task="sql: {file: z.sql, connection: z.duckdb}")
    write("z.sql", os.urandom(1_100_000).hex())
    assert "too large" in deploy()

    add("z.yaml")
    client.create_deployment(
        client.create_flow_from_name(f"{unique}-z"), f"{unique}-z", work_pool_name=unique
    )
    assert "was not made from YAML" in deploy()

    write("platform.yaml", f"work_pool: {unique}-absent")
    assert "prefect work-pool create" in deploy()
    assert list(deployed()) == ["z"]


def test_prune_removes_only_its_own_deployments_whose_yaml_is_gone(add, deploy, deployed, client, unique):
    def clone(folder, url, *files):
        for file in files:
            add(f"{folder}/{file}.yaml")
        shutil.copy("platform.yaml", folder)
        git(folder, "init")
        git(folder, "remote", "add", "origin", url)

    client.create_deployment(client.create_flow_from_name(unique), "by-hand", work_pool_name=unique)
    clone("first", f"https://ci:made-up-token@example.com/{unique}/one.git", "x/kept", "x/gone", "y/apart")
    clone("other", f"https://example.com/{unique}/two.git", "x/theirs")
    deploy("first", "other")
    assert "made-up-token" not in str(deployed())
    clone("second", f"git@example.com:{unique}/one", "x/kept")

    assert deploy("second/x") == {"kept": "unchanged"}
    assert deploy("second/x/kept.yaml", "--prune") == {"kept": "unchanged"}
    assert deploy("second/x", "--prune") == {"kept": "unchanged", "gone": "removed"}
    assert set(deployed()) == {"by-hand", "kept", "apart", "theirs"}
    add("other/x/kept.yaml")
    assert f"comes from example.com/{unique}/one" in deploy("other")


def test_tags_the_owner_and_the_limit_follow_the_yaml(add, deploy, deployed, client):
    add("a.yaml", "owner: ana\ntags: [sales]\nmax_active_runs: 2")
    deploy()
    first = deployed()["a"]
    client.update_deployment(first.id, DeploymentUpdate(tags=[*first.tags, "by-hand"]))
    add("a.yaml", "tags: [finance]")

    assert deploy() == {"a": "updated"}

    assert (first.tags, first.global_concurrency_limit.limit) == (
        ["owner:ana", "sales", "slotwise-pipeline"],
        2,
    )
    assert deployed()["a"].tags == ["by-hand", "finance", "slotwise-pipeline"]
    assert deployed()["a"].global_concurrency_limit is None


def test_catchup_runs_each_missed_tick_once_oldest_first_with_its_bundled_files(
    deploy, deployed, client, tmp_path, unique
):
    note = {"function": "steps.py:note", "param": {"day": "${{ run.date }}"}}
    write("yaml/helper.py", "def line(*words):\n    return ' '.join(map(str, words))")
    write(
        "yaml/steps.py",
        f"import helper\ndef note(day):\n    print(helper.line(day), file=open('{tmp_path}/days', 'a'))",
    )
    write(
        "yaml/inner.yaml",
        json.dumps({"name": f"{unique}-inner", "tasks": [{"name": "note", "python": note}]}),
    )
    write(
        "yaml/p.yaml",
        f"""
        name: {unique}-p
        schedule: {{cron: 30 0 * * *, timezone: Europe/Paris, start: 2026-01-30, end: 2026-01-31}}
        catchup: true
        max_active_runs: 1
        depends_on_past: true
        tasks: [{{name: inner, pipeline: {{file: inner.yaml}}}}]
        """,
    )
    assert deploy("yaml/p.yaml") == {"p": "created"}
    shutil.move("yaml", "moved")

    def runs():
        return client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [f"{unique}-p"]}))

    assert len(runs()) == 1
    with (tmp_path / "worker.log").open("w") as log:
        command = [BIN / "prefect", "worker", "start", "--pool", unique]
        with running(command, {"PREFECT_WORKER_QUERY_SECONDS": 1}, cwd=tmp_path, stdout=log, stderr=log):
            wait_until(lambda: sum(run.state.is_final() for run in runs()) == 2, seconds=300)

    assert Path("days").read_text().split() == ["2026-01-30", "2026-01-31"], Path(log.name).read_text()
    assert sorted(run.name for run in runs()) == [f"{unique}-p 2026-01-30", f"{unique}-p 2026-01-31"]
    for run in runs():
        client.delete_flow_run(run.id)
    deploy("moved/p.yaml")
    assert runs() == []


def test_a_tick_is_skipped_outside_the_schedule_or_behind_a_later_one_and_gives_way_to_an_older_one(
    add, deploy, deployed, client, unique
):
    add("a.yaml")
    deploy()
    now = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)

    def admitted(days_ago, schedule=(), **settings):
        state = Scheduled(scheduled_time=now - timedelta(days=days_ago))
        run = client.create_flow_run_from_deployment(deployed()["a"].id, state=state)
        client.set_flow_run_state(run.id, Running(), force=True)
        run.auto_scheduled = True
        ticks = Ticks(client, Environment.of(run), f"{unique}-a")
        return admit(ticks, Settings({"cron": "0 0 * * *", **dict(schedule)}, **settings), run)

    assert admitted(9) is None
    assert admitted(8, {"start": str(now.date())}).name == "Skipped"
    assert admitted(7, {"end": "2020-01-01"}).name == "Skipped"
    assert "later tick" in admitted(6, catchup=False).message
    with pytest.raises(Abort, match="earlier tick"):
        admitted(-1, max_active_runs=1)


class Webhook(Cloud):
    @route("POST", "/hook", "hook", public=True)
    def hook(self, request):
        self.jobs.append(request.json)


def test_a_worker_elsewhere_runs_it_with_its_files_notifies_and_retries_only_what_failed(
    deploy, deployed, client, tmp_path, unique
):
    gate = "import os, sys; sys.exit(0 if os.path.exists(sys.argv[1]) else 'the gate is shut')"
    repository = commit(tmp_path / "code", {"exec.py": RECORDER, "gate.py": gate})
    write(
        "yaml/shared/add.sql",
        "CREATE TABLE IF NOT EXISTS t (v TEXT); INSERT INTO t VALUES (:v || '{{ x }}');",
    )
    write("yaml/team/items.csv", "v\n1.10\n")
    write(
        "yaml/team/p.yaml",
        f"""
        name: {unique}-p
        notify: custom-webhook/{unique}
        parameters:
          schema: "{{{{ prefect.blocks.secret.x }}}} $(HOME)"
          day:
        tasks:
          - name: query
            for_each: items.csv
            sql: {{file: ../shared/add.sql, connection: {tmp_path}/w.duckdb}}
          - name: code
            base:
              repository: {repository}
              main_file: exec.py
              args: {AWKWARD_YAML}
              env: {{RECORD: {tmp_path}/record}}
          - name: gate
            depends_on: [query, code]
            base: {{repository: {repository}, main_file: gate.py, args: [{tmp_path}/open]}}
        """,
    )
    assert deploy("yaml") == {"p": "created"}
    shutil.rmtree("yaml")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    run = client.create_flow_run_from_deployment(deployed()["p"].id, parameters={"day": "{{ 1.10 }}"})

    def final():
        return (state := client.read_flow_run(run.id).state).is_final() and state

    with Webhook() as webhook, (tmp_path / "worker.log").open("w") as log:
        body = {"text": "{{body}}"}
        CustomWebhookNotificationBlock(name=unique, url=f"{webhook.url}/hook", json_data=body).save(unique)
        settings = {"PREFECT_WORKER_QUERY_SECONDS": 1, "SSL_CERT_FILE": webhook.env["REQUESTS_CA_BUNDLE"]}
        command = [BIN / "prefect", "worker", "start", "--pool", unique]
        with running(command, settings, cwd=elsewhere, stdout=log, stderr=log):
            assert "the gate is shut" in wait_until(final, seconds=300).message, Path(log.name).read_text()
            assert "the gate is shut" in wait_until(lambda: webhook.jobs, seconds=60)[0]["text"]
            wait_until(
                lambda: "exited" in Path(log.name).read_text().rpartition("notify_failure")[2], seconds=60
            )

            (tmp_path / "open").touch()
            client.set_flow_run_state(run.id, Scheduled(name="AwaitingRetry"), force=True)
            assert wait_until(final, seconds=300).is_completed(), Path(log.name).read_text()

    (seen,) = recorded(tmp_path / "record")
    assert seen["args"] == AWKWARD
    assert (seen["env"]["schema"], seen["env"]["day"]) == (
        "{{ prefect.blocks.secret.x }} $(HOME)",
        "{{ 1.10 }}",
    )
    with duckdb.connect(tmp_path / "w.duckdb") as warehouse:
        assert warehouse.sql("FROM t").fetchall() == [("1.10{{ x }}",)]


def test_the_example_workflows_commands_deploy_the_examples(slotwise, deployed, unique):
    shutil.copytree(ROOT / "deployments", "deployments")
    platform = Path("deployments/platform.yaml")
    platform.write_text(platform.read_text().replace("work_pool: slotwise", f"work_pool: {unique}"))
    steps = YAML(typ="safe").load(ROOT / "deployments/ci/github-actions.yml")["jobs"]["pipelines"]["steps"]
    commands = [step["run"].split()[1:] for step in steps if step.get("run", "").startswith("slotwise ")]

    assert [slotwise(*command).returncode for command in commands] == [0, 0, 0, 0]
    assert set(deployed()) == {"containers", "ingest", "lakehouse", "monthly", "sample"}
