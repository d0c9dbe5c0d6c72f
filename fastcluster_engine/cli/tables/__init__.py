"""Reading DATA: .npy, Parquet and delimited text, as one kind of table.

`opening` makes a `table` from `binary` or `text` files. For text, `layout` finds the separator and
the header, `numbers` parses cells, and `totals` notices a row of totals.
"""
