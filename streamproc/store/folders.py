"""Making a change to a folder durable."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """Files that were made, renamed or deleted in it stay so after a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
