"""Against a real API server, scheduler and Job controller. One file, so that they start once."""

import asyncio
import json
import sys
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from ruamel.yaml import YAML

from slotwise.service import Attempt, OutcomeUnknown, Phase
from slotwise.services.containers.program import Program
from slotwise.services.kubernetes.adapter import KubernetesAdapter, reopen
from slotwise.services.kubernetes.manifest import Pod
from slotwise.services.kubernetes.pods import Obstacle
from slotwise.testing import HELD, Promises, active, item, meanwhile
from slotwise.values.references import Scope
from tests.support.environment import ROOT
from tests.support.git import commit, git_host
from tests.support.key_vault import Vault
from tests.support.kubernetes import Namespace, control_plane
from tests.support.pipelines import AWKWARD, AWKWARD_YAML, RECORDER, logs_with, recorded, states, write
from tests.support.processes import free_port, wait_until

TOKEN = "made-up-git-token"


@pytest.fixture(scope="module")
def cluster():
    with control_plane() as plane:
        yield plane


@pytest.fixture
def remote(server, cluster, monkeypatch):
    with Namespace(cluster) as namespace:
        monkeypatch.setenv("KUBECONFIG", namespace.env["KUBECONFIG"])
        yield namespace


@pytest.fixture
def job(remote, slotwise):
    def run(image, *arguments):
        return slotwise(
            "kubernetes", f"example.com/{image}", "--namespace", remote.name, "--poll", 0.1, *arguments
        )

    return run


class TestKubernetes(Promises):
    pass


def test_a_pipeline_reaches_its_pods_as_typed_and_its_git_token_reaches_no_manifest(
    remote, slotwise, tmp_path, unique
):
    commit(tmp_path / "team/code", {"job/exec.py": RECORDER})
    remote.add("secrets", "git", stringData={"token": TOKEN, "password": "made-up-password"})
    write("recorder.py", RECORDER)
    write(
        "nightly.yaml",
        f"""
        name: {unique}
        parameters: {{day: "$(HOME) {{{{ x }}}}"}}
        tasks:
          - name: from-git
            base:
              repository: code
              workdir: job
              command: [python, exec.py]
              args: {AWKWARD_YAML}
              env: &env {{RECORD: {tmp_path}/record, HOME: /home/x, TYPED: "$(HOME) $$"}}
          - name: own-image
            depends_on: from-git
            for_each: [1.10]
            custom:
              image: example.com/team/report:1.4
              command: [{sys.executable}, {tmp_path}/recorder.py]
              args: ["${{{{ item }}}}", "${{{{ parameters.day }}}}"]
              env: *env
              secrets: {{PASSWORD: git/password}}
              resources: {{memory: 4Gi}}
        """,
    )
    with git_host(tmp_path, TOKEN) as host:
        write(
            "platform.yaml",
            f"""
            runner: kubernetes
            git: {{host: {host}/team, token: git/token}}
            defaults:
              namespace: {remote.name}
              images: {{default: example.com/base:1}}
              pull_policy: Always
              annotations: {{example.com/team: no}}
              resources: {{cpu: 100m, memory: 1Gi}}
              poll: 0.1
            """,
        )
        result = slotwise("pipeline", "run", "nightly.yaml")

    assert result.returncode == 0, result.stderr
    base, custom = recorded(tmp_path / "record")
    assert base["args"] == AWKWARD
    assert base["env"]["TYPED"] == "$(HOME) $$"
    assert custom["args"] == ["1.10", "$(HOME) {{ x }}"]
    assert custom["env"]["PASSWORD"] == "made-up-password"
    assert TOKEN not in json.dumps([remote.manifests(), remote.pods(), base, custom]) + result.stderr
    assert logs_with(TOKEN) == []
    pod = next(pod for pod in remote.pods() if "report" in pod["spec"]["containers"][0]["image"])
    assert pod["metadata"]["annotations"] == {"example.com/team": "no"}
    assert pod["spec"]["containers"][0]["imagePullPolicy"] == "Always"
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "100m", "memory": "4Gi"},
        "limits": {"memory": "4Gi"},
    }


def test_a_task_lays_its_pod_over_the_platforms_and_hands_on_an_output(remote, slotwise, unique):
    def writes(name, text, **keys):
        script = 'printf %s "$TEXT" > "$SLOTWISE_OUTPUT"'
        custom = {"image": "example.com/sh", "command": ["sh", "-c", script], "env": {"TEXT": text}, **keys}
        return {
            "name": name,
            "custom": {"namespace": remote.name, **custom},
            "expect": "${{ output.n == 7 }}",
        }

    pod = {
        "labels": {"day": "${{ run.date }}", "tier": 1},
        "tolerations": [{"key": "own", "operator": "Exists"}],
        "securityContext": {"runAsUser": 1000},
        "containers": [{"name": "main", "workingDir": "/tmp"}],
    }
    tasks = [
        writes("first", '{"n": 7}', pod=pod),
        writes("second", "${{ tasks.first.output }}"),
        writes("long", json.dumps({"n": 7, "more": "x" * 5000})),
        writes("misspelt", "", pod={"tolerashuns": []}),
    ]
    write("p.yaml", json.dumps({"name": unique, "tasks": tasks}))
    write(
        "platform.yaml",
        "{runner: kubernetes, defaults: {poll: 0.1, pod: {tolerations: [{key: all, operator: Exists}]}}}",
    )

    result = slotwise("pipeline", "run", "p.yaml", "--date", "2026-01-31", "--format", "json")

    assert list(states(result).values()) == ["Succeeded", "Succeeded", "Failed", "Failed"], result.stderr
    assert "less than 4,096 bytes" in result.stderr and "tolerashuns" in result.stderr
    [first] = [each for each in remote.pods() if each["metadata"]["labels"].get("day") == "2026-01-31"]
    assert [each["key"] for each in first["spec"]["tolerations"]][:2] == ["all", "own"]
    assert first["spec"]["securityContext"] == {"runAsUser": 1000}
    assert first["spec"]["containers"][0]["workingDir"] == "/tmp"


def test_a_secret_from_a_vault_reaches_the_pod_through_a_secret_that_the_job_owns(
    remote, job, unique, monkeypatch, caplog
):
    with Vault() as vault:
        vault.save_block(unique)
        vault.secrets["db"] = "hush-hush"
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", vault.env["REQUESTS_CA_BUNDLE"])
        result = job(
            "sh", "--secret", f"DB=keyvault://{unique}/db", "--", "sh", "-c", 'echo "got ${#DB} $DB"'
        )

    assert result.returncode == 0, result.stderr
    assert "got 9 ***" in caplog.text and "hush" not in json.dumps([remote.manifests(), remote.pods()])
    [secret] = remote.api.get(f"/api/v1/namespaces/{remote.name}/secrets").json()["items"]
    assert secret["metadata"]["ownerReferences"][0]["kind"] == "Job"


def test_logs_reach_prefect_while_the_pod_runs_and_once_each_across_a_broken_stream(
    remote, job, tmp_path, unique
):
    remote.break_logs = 2
    script = f"echo {unique}-1; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo {unique}-2; printf {unique}-3"

    def let_it_end_once_it_is_heard():
        try:
            wait_until(lambda: logs_with(unique), seconds=60)
        finally:
            (tmp_path / "go").touch()

    with meanwhile(let_it_end_once_it_is_heard):
        result = job("shell", "--command", "sh", "--command", "-c", "--", script)

    assert result.returncode == 0, result.stderr
    wait_until(lambda: logs_with(f"{unique}-3"), seconds=60)
    assert " ".join(logs_with(unique)).split() == [f"{unique}-{n}" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["missing"], "ErrImagePull: example.com/missing"),
        (["timer", "--secret", "KEY=absent/key"], 'secret "absent" not found'),
        (["timer", "--cpu", "999", "--start-timeout", "5"], "Insufficient cpu"),
    ],
    ids=["bad-image", "missing-secret", "unschedulable"],
)
def test_a_pod_that_cannot_start_is_named_and_removed(remote, job, arguments, named):
    result = job(*arguments)

    assert result.returncode == 1
    assert named in result.stderr
    assert remote.manifests() == []
    wait_until(lambda: not remote.pods())


def test_a_pod_that_may_not_be_made_is_named(remote, job):
    remote.add("limitranges", "small", spec={"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]})

    result = job("timer", "--memory", "2Gi", "--start-timeout", "5")

    assert "maximum memory usage per Container is 1Gi" in result.stderr


def test_running_out_of_memory_is_named_with_the_limit(job):
    assert "OOMKilled: it needs more memory than 64Mi" in job("greedy", "--memory", "64Mi").stderr


def test_a_busy_registry_is_waited_for():
    assert not Obstacle("ErrImagePull", "pull QPS exceeded").is_permanent
    assert Obstacle("ErrImagePull", "report:1.503: not found").is_permanent


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--namespace", "absent"], 1, 'namespaces "absent" not found'),
        (["--memory", "lots"], 1, "quantities must match"),
        (["--secret", "KEY=hunter2"], 2, "SECRET/KEY"),
        (["--", "${{ item.table }}"], 1, "${{ item.table }}: there is no field 'table'"),
    ],
)
def test_a_mistake_gets_its_cause(remote, slotwise, arguments, code, message):
    result = slotwise("kubernetes", "example.com/timer", *arguments)

    assert (result.returncode, message in result.stderr) == (code, True), result.stderr
    assert "hunter2" not in result.stderr


def test_with_no_cluster_it_says_what_to_set(slotwise, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))

    assert "set KUBECONFIG" in slotwise("kubernetes", "example.com/timer").stderr


def test_a_job_that_someone_deletes_is_cancelled_and_not_retried(remote, drive):
    def delete():
        name = wait_until(lambda: active(remote))[0].id
        remote.api.delete(f"/apis/batch/v1/namespaces/{remote.name}/jobs/{name}?propagationPolicy=Background")

    with meanwhile(delete):
        result = drive([item("held", HELD)], "--retries", 1)

    assert "was deleted" in result.stderr
    assert len(remote.jobs) == 1


def test_a_cancel_spares_a_pod_that_has_succeeded_before_its_job_says_so(remote):
    service = KubernetesAdapter(
        Program(), Pod("example.com/timer", remote.name), Scope({"parameters": {}}), None, 300
    )
    run = service.start(Attempt("sw-done", service.prepare(item("done", HELD)), datetime.now(UTC)))
    wait_until(lambda: active(remote))[0].finish()
    wait_until(lambda: remote.pods()[0]["status"]["phase"] == "Succeeded")

    service.cancel(run)

    ended = wait_until(lambda: (status := service.status(run)).phase != Phase.ACTIVE and status)
    assert ended.phase == Phase.SUCCEEDED


def test_a_cancel_removes_the_pods_and_another_cluster_cannot_claim_to_have_cancelled(remote):
    service = KubernetesAdapter(
        Program(), Pod("example.com/timer", remote.name), Scope({"parameters": {}}), None, 300
    )
    run = service.start(Attempt("sw-held", service.prepare(item("held", HELD)), datetime.now(UTC)))
    wait_until(lambda: active(remote))

    service.cancel(run)

    assert service.status(run).phase == Phase.CANCELLED
    wait_until(lambda: not remote.pods())
    with pytest.raises(OutcomeUnknown, match="was sent to"):
        reopen(None, remote.name, f"https://127.0.0.1:{free_port()}").cancel(run)


def test_the_shipped_role_is_enough_and_a_saved_block_can_hold_it(remote, job, unique):
    from prefect_kubernetes.credentials import KubernetesClusterConfig, KubernetesCredentials

    account, role, binding = YAML(typ="safe").load(ROOT / "deployments/work-pool/access.yaml")["items"]
    remote.add("serviceaccounts", account["metadata"]["name"])
    reply = remote.api.post(f"/api/v1/namespaces/{remote.name}/serviceaccounts/slotwise/token", json={})
    config = json.loads(remote.cluster.kubeconfig(token=reply.json()["status"]["token"]).read_text())
    KubernetesCredentials(cluster_config=KubernetesClusterConfig(config=config, context_name="test")).save(
        unique
    )
    assert "must be able to create" in job("timer", "--credentials", unique).stderr

    for kind, body in [("roles", role), ("rolebindings", binding)]:
        path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{remote.name}/{kind}"
        remote.api.post(path, json=body).raise_for_status()

    assert "boom in a" in job("timer", "--credentials", unique, "--param", "name=a", "fail=1").stderr
    assert "The pod cannot start" in job("missing", "--credentials", unique).stderr


def test_the_api_server_accepts_the_job_that_the_work_pool_template_makes(remote):
    from prefect.client.schemas import FlowRun
    from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration

    template = json.loads((ROOT / "deployments/work-pool/kubernetes.json").read_text())
    values = {"namespace": remote.name, "env": {"TEAM": "analytics"}}
    configuration = asyncio.run(KubernetesWorkerJobConfiguration.from_template_and_values(template, values))
    configuration.prepare_for_flow_run(FlowRun(flow_id=uuid4(), name="a-run"))

    reply = remote.api.post(
        f"/apis/batch/v1/namespaces/{remote.name}/jobs?dryRun=All", json=configuration.job_manifest
    )

    assert reply.status_code == 201, reply.text
    pod = reply.json()["spec"]["template"]["spec"]
    assert pod["serviceAccountName"] == "slotwise"
    assert pod["containers"][0]["args"][0] == "prefect"
    assert {"name": "TEAM", "value": "analytics"} in pod["containers"][0]["env"]
