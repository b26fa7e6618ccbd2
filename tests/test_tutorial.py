"""The tutorial's files are saved and its commands are run, on a server of its own. They print what it shows."""

import re
import shlex

from tests.support.environment import ROOT
from tests.support.processes import prefect_server, run

PAGE = (ROOT / "docs/tutorial.md").read_text()


def words(text):
    """Each line's words, without the ids, dates and durations that differ from run to run."""
    varying = re.compile(r"(sw-)?[0-9a-f-]{32,36}|[\d-]{10}|[\d:]{8}|\d+\.\d+|-+")
    # The server makes its scheduled runs once a minute, so they may or may not be listed yet.
    lines = (line for line in text.splitlines() if " Scheduled " not in line)
    return [[word for word in line.split() if not varying.fullmatch(word)] for line in lines]


def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    for text, name in re.findall(r"^```\w+\n(# (\S+)\n.*?)^```", PAGE, re.M | re.S):
        (tmp_path / name).write_text(text)
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.M | re.S))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", sessions, re.M)
    assert len(steps) == 10

    with prefect_server(tmp_path / "server") as url:
        env = {"PREFECT_API_URL": url, "PREFECT_HOME": tmp_path / "home"}
        for command, shown in steps:
            result = run(*shlex.split(command), env=env, cwd=tmp_path)

            assert result.returncode == 0, command + result.stdout + result.stderr
            assert not shown or words(result.stdout or result.stderr) == words(shown), command
