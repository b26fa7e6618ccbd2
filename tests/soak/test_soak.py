from tests.soak.play import KINDS
from tests.support.environment import ROOT
from tests.support.processes import run


def test_a_round_of_faults_on_each_service_breaks_no_promise():
    # test_deployed.py gives real workers each of the faults that a deployed round draws from, and test_surviving.py
    # has those of a lease round.
    kinds = [kind for kind in KINDS if kind not in ("deployed", "lease")]

    result = run(
        "python", "-m", "tests.soak", "--rounds", len(KINDS), "--at-once", 1, "--only", *kinds, cwd=ROOT
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count(": ok") == len(kinds)
