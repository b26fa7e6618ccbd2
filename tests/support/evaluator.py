"""Microsoft's evaluator of Data Factory's expressions, in a process of its own, because it loads .NET."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from tests.support.environment import ROOT, missing

FOLDER = ROOT / ".tools/evaluator"
_SERVE = """
import json, sys
import data_factory_testing_framework._pythonnet
from Microsoft.Azure.DataFactoryTestingFramework.Expressions import Evaluator
evaluator = Evaluator()
for line in sys.stdin:
    expression, *state = json.loads(line)
    try:
        print(json.dumps(json.loads(evaluator.EvaluateExpression(expression, *map(json.dumps, state)))), flush=True)
    except Exception as error:
        print(json.dumps({"error": str(error)[:300]}), flush=True)
"""


class CannotEvaluate(Exception):
    pass


@contextmanager
def evaluator():
    """Yields a function of an expression, pipeline(), the variables, item(), and each activity's result."""
    if not (FOLDER / "installed").exists():
        missing("Microsoft's evaluator")
    env = {"PYTHONPATH": str(FOLDER / "python"), "DOTNET_ROOT": str(FOLDER / "dotnet/lib/dotnet")}
    env |= {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}
    pipes, lock = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, threading.Lock()
    with subprocess.Popen([sys.executable, "-c", _SERVE], env=os.environ | env, **pipes) as process:

        def evaluate(expression, pipeline, variables, item, activities):
            results = {name: {"outputs": {"body": result}} for name, result in activities.items()}
            with lock:
                print(
                    json.dumps([expression, pipeline, variables, item, results]),
                    file=process.stdin,
                    flush=True,
                )
                reply = json.loads(process.stdout.readline())
            if "error" in reply:
                raise CannotEvaluate(reply["error"])
            return reply["result"]

        yield evaluate
