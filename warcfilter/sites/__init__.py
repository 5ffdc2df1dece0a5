"""The site store: dated captures of site-wide files, in SQLite. Never knows what their rules mean."""
