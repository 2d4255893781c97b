from tests.support.kafka import kafka, mock

__all__ = ["kafka", "mock"]
