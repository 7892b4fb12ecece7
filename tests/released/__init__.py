"""Small runs as each release wrote them, which every later release must open."""

import zipfile
from pathlib import Path

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


def extract_archive(directory, archive=ARCHIVES[-1]):
    """Extract an archive, the latest by default: `outputs/<run>`, `scans/` and `expected.csv`."""
    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(directory)
    return directory
