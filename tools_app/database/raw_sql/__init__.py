"""Implements `run_sql`: validates a SELECT and rewrites it to read only secured relations."""
