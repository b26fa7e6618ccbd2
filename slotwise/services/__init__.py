"""One folder for each service. The registry finds a service by the registration in its `__init__.py`."""
