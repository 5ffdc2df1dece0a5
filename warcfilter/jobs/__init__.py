"""The work on one input file. Never knows about processes, Ray or the command line."""
