"""The engine, compared with a model of the manual's rules on random histories.

histories.py says what a history is, and draw.py draws one. rules.py is the model, which imports nothing of slotwise.
simulator.py plays a history on the real engine, and watcher.py checks the limits while it does.
To see one history step by step: `python -m tests.model SEED`.
"""
