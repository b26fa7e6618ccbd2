"""Starting a deployed pipeline on an event that Prefect cannot see by itself."""
