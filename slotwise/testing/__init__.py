"""The suite of promises."""
