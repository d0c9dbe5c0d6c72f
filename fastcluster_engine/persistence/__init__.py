"""Models in files.

`saving` has `save` and `load`. `preprocessing` is the recipe that the command line saves with a
model, and `atomic` writes a file whole or not at all.
"""
