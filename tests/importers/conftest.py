import json

import pytest

from tests.support.evaluator import evaluator


@pytest.fixture(scope="package")
def evaluate():
    with evaluator() as function:
        yield function


@pytest.fixture
def imported(slotwise):
    def command(source, *flags):
        result = slotwise("import", "adf", source, "--output", "out", "--format", "json", *flags)
        result.rows = json.loads(result.stdout or "[]")
        return result

    return command
