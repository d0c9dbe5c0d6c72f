"""How to compute on one block of rows: a protocol, and its three backends."""
