"""Running a plan: the scheduler, its slots, and the loop that follows each attempt."""
