"""The Parquet index: one row for each capture. Stores statements, and never knows what they mean."""
