"""Reading and checking pipeline files. Nothing here imports Prefect, so that a check is quick."""
