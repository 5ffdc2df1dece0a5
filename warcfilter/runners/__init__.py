"""Runs one job over many inputs. Knows no formats."""
