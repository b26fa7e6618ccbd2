"""What stands inside `${{ }}`. The syntax is jinja2's, and the meaning is ours: nothing in it is guessed.

syntax.py      reads an expression, and refuses what is not in the language
evaluation.py  works out its value
operators.py   truth, comparison and arithmetic
functions.py   every filter, test, method and function that there is
operands.py    what counts as text, a number or a list
limits.py      how much one expression may make
faults.py      the mistakes that show before a run
"""

from slotwise.values.expressions.evaluation import compared_values, evaluate
from slotwise.values.expressions.faults import check_use_of_text
from slotwise.values.expressions.operators import truth
from slotwise.values.expressions.syntax import paths

__all__ = ["check_use_of_text", "compared_values", "evaluate", "paths", "truth"]
