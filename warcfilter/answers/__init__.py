"""Answers questions from an index, without opening a WARC file."""
