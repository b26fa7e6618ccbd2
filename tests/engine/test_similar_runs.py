"""Choosing the run that `--resume` continues."""

from types import SimpleNamespace

from slotwise.engine import similar_runs


def test_a_resume_continues_another_that_finished_the_work_while_it_was_looking(monkeypatch):
    def finished(name):
        run = SimpleNamespace(id=name)
        return SimpleNamespace(
            call=run, root=run, ledgers=[SimpleNamespace(exists=True)], is_unfinished=False
        )

    # The items were edited, so at first no run has these very ones.
    answers = {"slotwise-items": [[], [finished("other")]], "slotwise-target": [[finished("killed")]]}
    monkeypatch.setattr(similar_runs, "_earlier_calls", lambda _, tag: iter(answers[tag].pop(0)))

    found = similar_runs.run_to_continue(None, SimpleNamespace(work="items", group="target"), [])

    assert found == "other"
