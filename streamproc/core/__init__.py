"""Messages, chunks, acknowledgements, time, and what a component is."""
