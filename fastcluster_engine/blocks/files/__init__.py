"""Rows in .npy and Parquet files."""
