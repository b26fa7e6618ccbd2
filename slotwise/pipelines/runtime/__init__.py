"""What a generated module calls while it runs."""
