"""Where inputs come from and outputs go. Knows bytes and paths, and no formats."""
