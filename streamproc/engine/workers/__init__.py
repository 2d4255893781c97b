"""`pipeline.threads`: stateless processors in worker processes."""
