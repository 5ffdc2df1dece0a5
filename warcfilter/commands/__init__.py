"""The functions that users call, a file for each. `warcfilter` exports them, and the command line mirrors them.

`next_command.py` is not one of them, but a helper of `verify`.
"""
