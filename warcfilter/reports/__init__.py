"""What the questions to an index share: choosing rows, counting them, and putting the results into words."""
