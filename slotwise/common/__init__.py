"""Small helpers that any part may use: errors, logging, files and output formats."""
