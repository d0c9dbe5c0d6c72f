"""Living in a process that is someone else's: threads, their limits, fork, and the disk cache."""
