"""The commands of the built-in services. Each is found through its service's registration."""
