"""What `check` finds in expressions, conditions and the kinds that use them."""

import pytest

from tests.support.pipelines import problems, write

SQL = "sql: {connection: a.duckdb, query: select 1}"


@pytest.fixture
def check(offline):
    write("steps.py", "def report(day, size=1): ...")
    write("inner.yaml", "name: inner\nparameters: {n: {type: int}}\ntasks: [{name: t, stocks: }]")

    def run(task, top="", platform="vars: {x: 1}"):
        write("platform.yaml", platform)
        write("p.yaml", f"name: p\ntasks:\n  - {{name: first, {SQL}}}\n  - {{name: t, {task}}}\n{top}")
        return [said for _, _, said in problems(offline("check", "p.yaml"))]

    return run


def when(expression):
    return f'when: "${{{{ {expression} }}}}", {SQL}'


@pytest.mark.parametrize(
    ("task", "said"),
    [
        (when("tasks.frist.output"), "Did you mean 'first'?"),
        (when("tasks.first.outputs"), "Did you mean 'output'?"),
        (when("tasks.t.output"), "refers to itself"),
        (when("vars.y"), "no variable 'y'"),
        (when("run.ds"), "no field 'ds'"),
        (when("run.previous"), "needs a schedule"),
        (when("output"), "nothing is known as 'output' here"),
        (when("1 +"), "not a valid expression"),
        (when("run.date | shfit('1d')"), "no filter named 'shfit'"),
        (f"when: 1 > 0, {SQL}", "must be one expression"),
        (f"for_each: [a], {when('item')}", "selectattr"),
        (f"run_on: failure, {SQL}", "depends on no task"),
        (f"run_on: done, {SQL}", "'success', 'failure' or 'always'"),
        ('sql: {connection: a.duckdb, query: "from ${{ vars.x }}"}', "IDENTIFIER(:x)"),
        ('custom: {image: a/b, command: [sh, -ec, "echo ${{ tasks.first.output }}"]}', "shell script"),
        ("python: {function: 'steps.py:reprot'}", "Did you mean 'report'?"),
        ("python: {function: 'absent.py:report'}", "no file 'absent.py'"),
        ("python: {function: 'steps.py:report'}", "no value for 'day'"),
        ("python: {function: 'steps.py:report', param: {days: 1}}", "Did you mean 'day'?"),
        ("wait: {}", "must wait for one thing"),
        ("wait: {file: a, task: b}", "goes with 'pipeline'"),
        ("wait: {query: delete from t, connection: a.duckdb}", "only reads"),
        ("wait: {url: 'https://me:hush@example.com'}", "Secret block"),
        ("pipeline: {file: p.yaml}", "would run itself"),
        ("pipeline: {file: inner.yaml}", "no value for the parameter 'n'"),
        ("pipeline: {file: inner.yaml, param: {n: x}}", "not of the type integer"),
        (f"notify: {{block: a/b, on: done}}, {SQL}", "'start', 'retry'"),
    ],
)
def test_one_mistake_gives_one_message(check, task, said):
    found = check(task)

    assert [said in text for text in found] == [True], found


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("catchup: true", "catchup needs a schedule"),
        ("schedule: {cron: '@daily', start: 2026-02-01, end: 2026-01-01}", "before its start"),
        ("parameters: {n: {type: int, default: x}}", "not of the type integer"),
        ("parameters: {n: {choices: [a], default: b}}", "not one of its choices"),
        ("notify: alerts", "TYPE/NAME"),
    ],
)
def test_a_mistake_in_the_pipelines_own_keys(check, top, said):
    found = check(SQL, top)

    assert [said in text for text in found] == [True], found


def test_a_reference_is_a_dependency(offline):
    write(
        "p.yaml",
        f"name: p\ntasks:\n- {{name: a, {when('tasks.b.output')}}}\n- {{name: b, depends_on: a, {SQL}}}",
    )

    assert "cycle: a -> b -> a" in offline("check", "p.yaml").stderr


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("namespace: team, pod: {spec: {tolerations: [{key: a}]}, labels: {a: 1}}", None),
        ("pod: {containers: [{name: main, volumeMounts: [{name: a, mountPath: /a}]}]}", None),
        ("namespace: kube-system", "namespace 'kube-system'"),
        ("pod: {hostNetwork: true}", "pod's hostNetwork"),
        (
            "pod: {containers: [{name: main, securityContext: {privileged: true}}]}",
            "containers.securityContext",
        ),
        ("pod: {initContainers: [{name: a, image: evil/x}]}", "registry of 'evil/x'"),
    ],
)
def test_a_pod_is_held_to_the_policy(check, keys, said):
    fields = "[tolerations, labels, initContainers, containers.volumeMounts]"
    policy = f"policy: {{registries: [example.com], namespaces: [team], pod_fields: {fields}}}"

    found = check(f"custom: {{image: example.com/a, {keys}}}", platform=policy)

    assert [said in text for text in found] == ([True] if said else []), found
