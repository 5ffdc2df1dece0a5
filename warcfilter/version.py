__version__ = "0.4.0"

REVISION = 4
"""Counts the changes to parsers, conventions and the crawler catalogue that can change what is found in a crawl."""
