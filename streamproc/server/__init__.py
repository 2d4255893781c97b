"""What a process shows of itself: health, metrics, and the API of `serve`.

Only `standalone` is always imported. The rest loads aiohttp or prometheus-client, and waits until a config needs it.
"""
