from tests.soak.play import KINDS
from tests.support.environment import ROOT
from tests.support.processes import run


def test_a_round_of_faults_on_each_service_breaks_no_promise():
    # Each of the other kinds has tests of its own that give it the faults which its rounds draw from.
    kinds = ["adf", "sql", "stocks", "pipeline", "model"]

    result = run(
        "python", "-m", "tests.soak", "--rounds", len(KINDS), "--at-once", 1, "--only", *kinds, cwd=ROOT
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count(": ok") == len(kinds)
