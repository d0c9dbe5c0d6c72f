"""Bisecting k-means.

bisection     which leaves to split, and the finished tree
leaf_seeding  two starting centres for each leaf
splitting     the tree, and 2-means in many of its leaves at once
"""
