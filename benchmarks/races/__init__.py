"""Each module is a race. Its `JOBS` maps a job's name to a function that returns a `timing.Row`.

A job may return None if it cannot run here.
"""
