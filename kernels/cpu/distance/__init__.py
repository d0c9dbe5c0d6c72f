"""The distance core."""
