"""Models in files.

`saving` has `save` and `load`. `preprocessing` is the recipe that the command line saves with a
model, and `profile` tells whether new rows are on its scale. `atomic` writes a file whole or not at
all, and `writable` foresees whether it can.
"""
