from tests.support.environment import ROOT
from tests.support.processes import run


def test_a_round_of_faults_on_each_service_breaks_no_promise():
    result = run("python", "-m", "tests.soak", "--rounds", 6, cwd=ROOT)

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count(": ok") == 6
