"""When a pipeline runs: its ticks, the runs that stand for them, and catching up."""
