import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import WorkPoolFilter
from prefect.workers.process import ProcessWorker

from slotwise.cli import main
from tests.support.adf import Factory
from tests.support.pipelines import recorded, write
from tests.support.webhook import webhook


@pytest.fixture
def offline(capsys, tmp_path, monkeypatch):
    """`slotwise pipeline ...` in this process and an empty folder, for the commands that need no server."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        code = main(["pipeline", *map(str, arguments)])
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return command


@pytest.fixture
def factory(server, unique, monkeypatch):
    with Factory() as service:
        service.save_block(unique)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", service.env["REQUESTS_CA_BUNDLE"])
        yield service


@pytest.fixture
def run(slotwise, unique):
    """Run a pipeline of these tasks."""
    write("platform.yaml", "defaults: {poll: 0.1}")

    def command(tasks, *flags, **more):
        write("p.yaml", json.dumps({"name": unique, "tasks": tasks, **more}))
        return slotwise("pipeline", "run", "p.yaml", "--format", "json", *flags)

    return command


@pytest.fixture
def adf(factory, unique):
    def task(title, /, *depends_on, **param):
        options = {"pipeline": "marked", "factory": unique, "param": {"name": title, **param}}
        return {"name": title, "depends_on": depends_on, "adf": options}

    return task


STEPS = """
import json, os, pathlib, time

def note(name, gives=None, **values):
    '''Record the call. It fails while the file fail-NAME exists, and runs for as long as hold-NAME does.'''
    with open("notes", "a") as file:
        print(json.dumps({"name": str(name), "pid": os.getpid(), **{k: repr(v) for k, v in values.items()}}), file=file)
    while pathlib.Path(f"hold-{name}").exists():
        time.sleep(0.02)
    if pathlib.Path(f"fail-{name}").exists():
        raise ValueError(f"boom in {name}")
    return gives
"""


class Steps:
    """Makes `python` tasks that record their calls."""

    def __call__(self, title, /, *depends_on, param=(), **keys):
        python = {"function": "steps.py:note", "param": {"name": title, **dict(param)}}
        return {"name": title, "depends_on": depends_on, "python": python, **keys}

    @property
    def notes(self):
        return recorded(Path("notes"))

    @property
    def names(self):
        return [each["name"] for each in self.notes]


@pytest.fixture
def step(run):
    write("steps.py", STEPS)
    return Steps()


class Chat:
    def __init__(self, name, url, received):
        self.block, self._received = f"custom-webhook/{name}", received
        body = {"subject": "{{subject}}", "text": "{{body}}"}
        CustomWebhookNotificationBlock(name=name, url=url, json_data=body).save(name)

    @property
    def events(self):
        """Such as `/task Failed`: each subject without the outer pipeline's name and the run's."""
        return [
            json.loads(each)["subject"].partition(":")[0][len("t0123456789") :] for each in self._received
        ]

    @property
    def texts(self):
        return [json.loads(each)["text"] for each in self._received]


@pytest.fixture
def chats(server, unique):
    with ExitStack() as stack:
        yield [Chat(f"{unique}-{number}", *stack.enter_context(webhook())) for number in range(2)]


@pytest.fixture
def client(server):
    with get_client(sync_client=True) as connected:
        yield connected


@pytest.fixture
def deployed(client, slotwise, unique):
    """The deployments of a work pool of this test's own, by their names less the unique part."""
    template = ProcessWorker.get_default_base_job_template()
    client.create_work_pool(WorkPoolCreate(name=unique, type="process", base_job_template=template))
    write("platform.yaml", f"work_pool: {unique}\ndefaults: {{poll: 0.1}}")

    def read():
        found = client.read_deployments(work_pool_filter=WorkPoolFilter(name={"any_": [unique]}))
        return {each.name.removeprefix(f"{unique}-"): each for each in found}

    yield read
    for each in read().values():
        client.delete_deployment(each.id)


@pytest.fixture
def deploy(slotwise, deployed, unique):
    def command(*arguments):
        result = slotwise("pipeline", "deploy", *arguments, "--format", "json")
        if result.returncode:
            return result.stderr
        return {
            row["deployment"].rpartition(f"{unique}-")[2]: row["state"] for row in json.loads(result.stdout)
        }

    return command
