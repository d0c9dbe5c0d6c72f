"""The sequential steps of hierarchical clustering: merging, splitting and numbering."""
