"""Asking publishers for their site files. Nothing else in warcfilter contacts them."""
