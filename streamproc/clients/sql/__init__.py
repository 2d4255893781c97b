"""What the SQL inputs, processors and outputs share."""
