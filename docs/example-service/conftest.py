pytest_plugins = ["slotwise.testing.plugin"]
