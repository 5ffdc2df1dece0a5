"""The jobs of `verify`: holding a folder to its evidence, and judging its rows again."""
