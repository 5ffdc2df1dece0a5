"""The WARC format: compressed members, records, and the HTTP inside. Never knows what a signal means."""
