"""What a process shows of itself: health and metrics.

Only `pipeline` is always imported. The rest loads aiohttp or prometheus-client, and waits until a config needs it.
"""
