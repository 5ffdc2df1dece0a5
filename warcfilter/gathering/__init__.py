"""Gathers site files into stores: those that came with the inputs, those in tables, and those that sites send."""
