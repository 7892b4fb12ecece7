"""Lookup of an image's JSON metadata by the BIDS inheritance principle."""

from functools import cache
from pathlib import Path

from adx.cohort.readers.scanners import read_json_metadata
from adx.tabular.reader import TableRecord


class SidecarIndex:
    """A sidecar resolver that lists each directory and reads each file only once."""

    def __init__(self) -> None:
        self._read_json = cache(read_json_metadata)
        self._list_sidecars = cache(_list_sidecars)

    def read_metadata(self, image_path: str) -> TableRecord:
        """Return the merged sidecars that apply to an image.

        A sidecar applies if it is in a directory from the dataset's root down to the image's, and
        the image's name has its suffix and all of its entities. Deeper files override others.
        """
        image = Path(image_path)
        suffix = image.name.partition(".")[0].rpartition("_")[2]
        directories = [image.parent]
        if image.parent.name == "NIFTI":  # OASIS-3's web download has NIFTI/ beside BIDS/.
            directories.append(image.parent.with_name("BIDS"))
        for level, directory in enumerate(image.parents[:3]):
            if directory.name == image.name.partition("_")[0]:  # The subject's directory.
                directories = list(reversed(image.parents[: level + 2]))
        return self.merge_sidecars(image, suffix, directories)

    def merge_sidecars(self, image: Path, suffix: str, directories: list[Path]) -> TableRecord:
        """Return the merged sidecars whose entities all occur in an image's name.

        Args:
            image: The image's path.
            suffix: The BIDS suffix that a sidecar must have, such as `bold`.
            directories: The directories to search. Later ones override earlier ones.
        """
        entities = _split_entities(image)
        metadata: TableRecord = {}
        for directory in directories:
            for sidecar_entities, path in self._list_sidecars(directory):
                if suffix in sidecar_entities and sidecar_entities <= entities:
                    metadata |= self._read_json(path)
        return metadata


def _split_entities(path: Path) -> set[str]:
    return set(path.name.partition(".")[0].replace("_sess-", "_ses-").split("_"))


def _list_sidecars(directory: Path) -> list[tuple[set[str], Path]]:
    """Return the entities and path of each JSON file, by increasing entity count."""
    sidecars = [(_split_entities(path), path) for path in sorted(directory.glob("*.json"))]
    return sorted(sidecars, key=lambda sidecar: len(sidecar[0]))
