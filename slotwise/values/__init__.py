"""The values that pass between tasks: their stored form, expressions, and items files."""
