"""What the inputs and outputs of one protocol share."""
