"""The front ends: each validates, calls an algorithm, and stores its result."""
