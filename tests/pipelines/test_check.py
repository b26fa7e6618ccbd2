import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support.environment import ROOT
from tests.support.pipelines import problems, write

EXAMPLE = """\
name: nightly
schedule: "0 2 * * *"
tasks:
  - name: base-pod
    base:
      repository: docker-test
      workdir: sample_project
      main_file: exec.py
      requirements: False
      args: ["--agg", "1", "--name", "test"]
  - name: report
    depends_on: [base-pod]
    custom:
      image: example.com/team/report:1.4
"""
IMAGE = "      image: example.com/team/report:1.4\n"


def changed(*pairs):
    text = EXAMPLE
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


@pytest.fixture
def check(offline):
    def run(text):
        Path("p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [(line, said) for _, line, said in problems(offline("check", "p.yaml"))]

    return run


def test_the_example_passes_with_no_platform_and_without_importing_prefect(tmp_path):
    code = (
        "import sys; from slotwise.cli import main; sys.exit(main(sys.argv[1:]) or 'prefect' in sys.modules)"
    )
    write(tmp_path / "q.sql", "SELECT 1")
    file = write(tmp_path / "p.yaml", EXAMPLE + "  - {name: q, sql: {file: q.sql, connection: a.duckdb}}")

    assert subprocess.run([sys.executable, "-c", code, "pipeline", "check", file]).returncode == 0


def test_problems_of_different_kinds_are_all_reported_in_one_pass(check):
    found = check(changed("0 2 * * *", "0 25 * * *", "main_file", "mainfile", "[base-pod]", "[base-pd]"))

    assert [line for line, _ in found] == [2, 8, 12]
    assert "cron" in found[0][1]
    assert "Did you mean 'main_file'?" in found[1][1]
    assert "Did you mean 'base-pod'?" in found[2][1]


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ('"test"]', '"test"', 10, "not valid YAML"),
        ('"0 2 * * *"', "*/5 * * * *", 2, "in quotes"),
        ("      workdir", "\tworkdir", 7, "spaces, not tabs"),
        ('"test"', '"C:\\data"', 10, "single quotes"),
        ('"test"', "\x07", 10, "control character"),
        ('"test"', '"\\0"', 10, "NUL"),
        ('"test"', '"\\UFFFFFFFF"', 10, "not valid YAML"),
        ('"test"', "!!python/name:os.system x", 10, "holds no code"),
        ('"test"', "{a: b}", 10, "entry 4 of 'args' must be text, not a mapping"),
        ('["--agg", "1", "--name", "test"]', "--agg 1", 10, "'args' must be a list"),
        ('"test"', "“test”", 10, "curly quote"),
        ('"test"', '"name = ‘x’"', 10, "curly quote"),
        ('"--agg"', '"—agg"', 10, "long dash"),
        ('"--agg"', '"run –-agg"', 10, "long dash"),
        ("sample_project", "“sample_project”", 7, "curly quote"),
        (' "test"', '\xa0"test"', 10, "no-break space"),
        ("name: nightly", "name:\xa0nightly", 2, "Line 1 has a no-break space"),
        ("name: nightly", "```yaml\nname: nightly", 1, "Remove any line of ```"),
        ("sample_project", "../x", 7, "inside the repository"),
        ("      main_file: exec.py\n", "", 5, "exactly one of 'main_file' and 'command'"),
        (
            "      main_file",
            "      workdir: x\n      main_file",
            8,
            "duplicate key 'workdir', first given on line 7",
        ),
        ("      main_file", "      retries: 1\n      main_file", 8, "belongs to the task"),
        ("      args", "    args", 10, "check its indentation"),
        ("    base:", "    bsae:", 5, "Did you mean 'base'?"),
        ("    base:", "    retries: many\n    base:", 5, "'retries' must be a whole number, not 'many'"),
        ("    base:", "    retries: -1\n    base:", 5, "greater than or equal to 0"),
        ("    base:", "    timeout: soon\n    base:", 5, "30m"),
        ("    base:", "    concurrency: 3\n    base:", 5, "no for_each"),
        ("    base:", "    for_each: absent.csv\n    base:", 5, "no file 'absent.csv'"),
        ("    base:", "    depends_on: report\n    base:", 5, "cycle: base-pod -> report -> base-pod"),
        ("[base-pod]", "[report]", 12, "cycle: report -> report"),
        ("name: report", "name: a b", 11, "not a valid name"),
        ("  - name: report\n    depends_on: [base-pod]", "  - name: base-pod", 11, "duplicate task name"),
        ("    custom:\n" + IMAGE, "    retries: 1\n", 11, "has no kind"),
        ("    custom:", "    stocks:\n    custom:", 14, "both stocks and custom"),
        (
            "    custom:\n" + IMAGE,
            "    databricks: {credentials: x}\n",
            13,
            "exactly one of 'job' and 'submit'",
        ),
        ("    custom:\n" + IMAGE, "    stocks: {months: 0}\n", 13, "number of months"),
        ("team/report", "Team/Report", 14, "not an image"),
        (IMAGE, IMAGE + "      env: {A-B: x}\n", 15, "variable's name"),
        (IMAGE, IMAGE + "      env: {A: }\n", 15, '"" is empty text'),
        (IMAGE, IMAGE + "      resources: {memory: 2GB}\n", 15, "2Gi"),
        ('"0 2 * * *"', "{cron: 0 2 * * *, timezone: Paris}", 2, "Europe/Paris"),
        ('"0 2 * * *"', "0 0 30 2 *", 2, "failed to find next date"),
        ('"0 2 * * *"', "0 0 2 * * *", 2, "ticks every second"),
        ("tasks:", "parameters: {day: }\ntasks:", 3, "no default"),
        ("tasks:", "parameters: {class: a}\ntasks:", 3, "cannot name a parameter"),
        (
            "tasks:",
            "parameters: {day: {default: a, descripton: b}}\ntasks:",
            3,
            "Did you mean 'description'?",
        ),
        ('"test"', '"${{ parameters.day }}"', 10, "no parameter 'day'"),
        ('"test"', '"${{ params.day }}"', 10, "$${{"),
        ('"test"', '"${{ item }}"', 10, "no for_each"),
        (
            IMAGE,
            IMAGE + "      args: ['${{ item.tabel }}']\n    for_each: [{table: a}]\n",
            15,
            "mean 'table'?",
        ),
        (IMAGE, IMAGE + "---\nname: other\n", 16, "second document"),
        (EXAMPLE, "# nothing\n", 1, "empty"),
        (EXAMPLE, "- a\n", 1, "the file must be a mapping, not a list"),
        (EXAMPLE, "name: a\ntasks: []\n", 2, "'tasks' is empty"),
        (EXAMPLE, "name: a\ntasks: [b]\n", 2, "entry 1 of 'tasks' must be a mapping"),
    ],
)
def test_one_mistake_gives_one_message_with_its_line_and_a_remedy(check, old, new, line, said):
    found = check(changed(old, new))

    assert [(at, said in text) for at, text in found] == [(line, True)], found


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
        f"---\n{EXAMPLE}...\n---\n",
        changed('"test"', '"l’été", "2020–2021", "a — b", "\\u201cmeant\\u201d"'),
        changed('"0 2 * * *"', "null", "      workdir: sample_project", "      workdir:"),
        changed(
            "tasks:", "x-common: &common {retries: 2}\ntasks:", "    base:", "    <<: *common\n    base:"
        ),
        json.dumps(YAML(typ="safe").load(changed("test", "😀"))),
    ],
    ids=["windows", "markers", "prose", "nulls", "anchors", "json"],
)
def test_a_file_as_people_save_it_passes(check, text):
    assert check(text) == []


@pytest.mark.parametrize(
    "text",
    [
        changed("docker-test", "https://me:hunter2@example.com/code"),
        changed("docker-test", "https://hunter2@example.com/code"),
        changed(IMAGE, IMAGE + "      secrets: {PASSWORD: hunter2}\n"),
        changed(IMAGE, IMAGE + "      secrets: hunter2\n"),
    ],
)
def test_a_secret_typed_in_the_file_is_refused_and_not_repeated(check, text):
    ((_, said),) = check(text)

    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#" * 2**20, "larger than the limit of 0.5 MiB"),
        ("a: " + "[" * 100_000, "limit of 32 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)), "limit of 32 levels"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "100,000 values",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", "4,000,000 characters"),
        ("a: &a [*a]", "alias of nothing"),
        (EXAMPLE + "".join(f"  - {{name: t{n}, stocks: }}\n" for n in range(500)), "more than 500 tasks"),
        (EXAMPLE.encode("utf-16-le"), "not UTF-8"),
    ],
    ids=["size", "nesting", "nested-aliases", "aliases", "aliased-text", "self-alias", "tasks", "encoding"],
)
def test_a_file_past_a_limit_is_refused_with_the_limit(check, text, said):
    assert [said in text for _, text in check(text)] == [True]


def test_every_cycle_is_shown(check):
    needs = {"a": "b", "b": "c", "c": "a", "d": "e", "e": "d"}
    tasks = "".join(f"  - {{name: {name}, depends_on: {need}, stocks: }}\n" for name, need in needs.items())

    (_, first), (_, second) = check(f"name: p\ntasks:\n{tasks}")

    assert "a -> b -> c -> a" in first
    assert "d -> e -> d" in second


def test_a_bad_items_file_is_found_with_its_own_line(check):
    write("tables.csv", "schema,table\na,b\nc,d,e\n")

    ((line, said),) = check(changed("    base:", "    for_each: tables.csv\n    base:"))

    assert (line, "tables.csv:3" in said) == (5, True)


def test_breaches_of_policy_are_reported_beside_other_faults(offline):
    policy = (
        "{kinds: [custom], registries: [example.com/team], pipeline_names: 'team-.*', task_names: '[a-z]+'}"
    )
    write("platform.yaml", f"policy: {policy}")
    write("deep/er/p.yaml", changed("0 2", "x 2", "example.com/team/", "example.com/team-b/"))

    found = problems(offline("check", "deep"))

    assert [(line, "policy" in said) for _, line, said in found] == [
        *[(1, True), (2, False), (4, True), (5, True), (14, True)]
    ]


def test_a_named_platform_beats_a_nearer_one(offline):
    write("strict.yaml", "policy: {kinds: [base]}")
    write("team/platform.yaml", "policy: {kinds: [base, custom]}")
    write("team/p.yaml", EXAMPLE)

    assert problems(offline("check", "team")) == []
    assert [line for _, line, _ in problems(offline("check", ".", "--platform", "strict.yaml"))] == [13]


def test_a_folder_gives_the_problems_of_its_platform_and_of_every_pipeline(offline):
    write("platform.yaml", "runner: k8s\ndefaults:\n  name_space: x\npolicy: {task_names: '['}\n")
    write("a.yaml", EXAMPLE)
    write("more/b.YML", changed("nightly", "Nightly"))
    write("more/c.yaml", "name: [")

    found = [(file, line) for file, line, _ in problems(offline("check"))]

    assert found == [("more/b.YML", 1), ("more/c.yaml", 1), *(("platform.yaml", line) for line in (1, 3, 4))]


def test_the_mistakes_in_a_submit_file_are_found_before_it_runs(offline):
    script = "{task_key: a, timeout_seconds: '{{job.parameters.n}}', spark_python_task: {python_file: a.py}}"
    write("script.yaml", f"tasks: [{script}]")
    write("broken.json", '{\n"tasks": [}')
    write("keyless.yaml", "tasks: [{notebook_task: {}}]")
    write("typed.yaml", "tasks:\n  - task_key: a\n    timeout_seconds: soon")
    tasks = {
        "databricks: {submit: broken.json}": "broken.json:2: this is not valid JSON",
        "databricks: {submit: keyless.yaml}": "each with a `task_key`",
        "databricks: {submit: typed.yaml}": "typed.yaml:3: tasks.0.timeout_seconds must be a whole number",
        "databricks: {submit: script.yaml}": "uses the parameter 'n', which has no value",
        "databricks: {submit: script.yaml, param: [n=soon]}": "must be a whole number, not 'soon'",
        "databricks: {submit: script.yaml}, for_each: [{n: 1, m: 2}]": "takes the parameter 'm'",
        "databricks: {submit: script.yaml, param: {n: '${{ item.m }}'}}, for_each: [{m: 2}]": None,
        "databricks: {submit: script.yaml}, for_each: '${{ tasks.t0.output }}'": None,
    }
    write("a.yaml", "name: a\ntasks:\n" + "".join(f"- {{name: t{n}, {t}}}\n" for n, t in enumerate(tasks)))

    found = [said for _, _, said in problems(offline("check"))]

    assert all(each in said for each, said in zip(filter(None, tasks.values()), found, strict=True)), found


def test_other_tools_files_in_a_folder_are_not_pipelines(offline):
    write("a.yaml", "name: a\ntasks: [{name: t, databricks: {submit: spec.yaml}}]")
    write("spec.yaml", "tasks: [{task_key: notebook}]")
    write("workflow.yml", "name: ci\non: push\njobs: {}")
    write(".hidden/b.yaml", "[")

    assert offline("check").stdout == "1 pipeline checked: no problems.\n"


@pytest.mark.parametrize(
    ("task", "lacking"),
    [
        ("sql: {file: q.sql, connection: a.duckdb}", ["day", "shop"]),
        ("sql: {file: q.sql, connection: snowflake-connector/x, param: {DAY: 1}}", ["shop"]),
        ("sql: {file: q.sql, connection: databricks-sql/x, param: [day=1, shop=2]}", []),
        ("for_each: shops.csv, sql: {file: q.sql, connection: a.duckdb, param: {day: 1}}", []),
        ("for_each: [{shop: 1}, {shop: 2, day: 3}], sql: {file: q.sql, connection: a.duckdb}", ["day"]),
        (
            "for_each: shops.csv, sql: {file: q.sql, connection: a.duckdb, param: {day: '${{ item.Shop }}'}}",
            ["shop"],
        ),
        ("for_each: /on/the/worker.csv, sql: {file: q.sql, connection: a.duckdb}", []),
        ("sql: {file: q.sql, connection: sqlalchemy-connector/x}", []),
        ("sql: {file: q.sql, connection: '${{ parameters.place }}'}", []),
    ],
)
def test_a_scripts_names_must_get_values(check, task, lacking):
    write("q.sql", "SELECT ':text', 1::int;\nSELECT :day, :shop")
    write("shops.csv", "Shop\nnorth\n")

    found = check(f"name: p\nparameters: {{place: a.duckdb}}\ntasks:\n  - {{name: t, {task}}}")

    assert [line for line, _ in found] == [4] * len(lacking)
    for (_, said), name in zip(found, lacking, strict=True):
        assert f"no value for :{name}, which q.sql:2 uses" in said


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("sql: {file: q.sql, connection: 'postgresql://me:hidden@host/db'}", "neither a saved block"),
        (
            "sql: {file: q.sql, connection: a.duckdb}",
            "q.sql:2: a string, quoted name or comment is not closed",
        ),
        ("stocks: {warehouse: 'snowflake://me:hidden@host/db'}", "neither a DuckDB file"),
    ],
)
def test_what_a_flow_would_refuse_is_found_before_it_runs(check, task, cause):
    write("q.sql", "SELECT 1;\nSELECT 'open")

    [(line, said)] = check(f"name: p\ntasks:\n  - {{name: t, {task}}}")

    assert line == 3
    assert cause in said
    assert "hidden" not in said


def test_nothing_to_check_is_an_error(offline):
    assert [offline("check", path).returncode for path in (".", "absent.yaml")] == [1, 1]


def test_the_schema_takes_the_examples_and_refuses_a_misspelt_key(offline):
    schema, platform = (json.loads(offline("schema", *flag).stdout) for flag in ([], ["--platform"]))
    jsonschema.Draft202012Validator.check_schema(schema)
    yaml = YAML(typ="safe")

    files = (ROOT / "deployments/pipelines").glob("*.yaml")
    for example in [EXAMPLE, *(file for file in files if not file.match("*.test.yaml"))]:
        jsonschema.validate(yaml.load(example), schema)
    jsonschema.validate(yaml.load(ROOT / "deployments/platform.yaml"), platform)
    for wrong in (changed("main_file", "mainfile"), changed("    custom:", "    stocks: {}\n    custom:")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.load(wrong), schema)


def test_the_manuals_example_passes(check):
    example = (ROOT / "docs/pipelines.md").read_text().partition("```yaml\n")[2].partition("```")[0]

    assert check(example) == []
