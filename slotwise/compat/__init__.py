"""Every use of Prefect's or a driver's private names and message texts. tests/compat checks each one."""
