"""Reads the rows of JSONL, Parquet, CSV, WebDataset, WET and WAT files, and writes the kept ones back. Never judges."""
