"""The kinds of task that run on the worker itself, with no service behind them."""
