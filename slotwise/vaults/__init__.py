"""The vaults that a secret's reference can name."""
