"""What the commands that work through files share: their inputs, the rules for them, and running the work."""
