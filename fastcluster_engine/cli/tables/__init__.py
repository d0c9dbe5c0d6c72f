"""Reading DATA: files of every format as one kind of table.

`opening` makes a `table` from `binary`, `text`, `sheet` or `json_lines` files, with the columns
that `partitions` finds in their folders' names. `spooling` turns a pipe or a zip archive into a
text file. For text and sheets, `layout` finds the header, `numbers` parses cells, and `totals`
notices a row of totals. `formulas` notices those of a sheet that have no result.
"""
