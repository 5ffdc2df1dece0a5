"""What every command that works through files shares: finding its inputs, and running a job over them."""
