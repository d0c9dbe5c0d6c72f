"""Reading DATA: .npy, Parquet and delimited text, as one kind of table."""
