"""The fingerprints and descriptors that a run stores to recognize its scans and its subjects."""

import json
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from adx.errors import InputError
from adx.imaging.fingerprints import match_fingerprints
from adx.imaging.image import Array
from adx.preprocess.duplicates import find_matches
from adx.storage.atomic import write_atomically, write_file

FINGERPRINTS_FILE = "fingerprints.json"
DESCRIPTORS_FILE = "descriptors.npz"


def write_fingerprints(directory: Path, fingerprints: Sequence[Sequence[int]]) -> None:
    """Store the fingerprints of a run's scans.

    Args:
        directory: The run's inputs directory.
        fingerprints: One result of `compute_fingerprint` per scan.
    """
    write_file(directory / FINGERPRINTS_FILE, json.dumps(fingerprints))


def match_stored_fingerprints(directory: Path, fingerprints: Sequence[Sequence[int]]) -> list[bool]:
    """Return, for each new scan, whether it matches a scan of the run.

    Args:
        directory: The run's inputs directory.
        fingerprints: One result of `compute_fingerprint` per new scan.
    """
    references = json.loads((directory / FINGERPRINTS_FILE).read_bytes())
    return match_fingerprints(fingerprints, references)


def write_descriptors(directory: Path, descriptors: Array, subjects: Sequence[str]) -> None:
    """Store the descriptors of a run's scans.

    Args:
        directory: The run's inputs directory.
        descriptors: Shape (scans, features). Rows of zeros are omitted.
        subjects: The subject id of each scan.
    """
    has_anatomy = descriptors.any(axis=1)
    with write_atomically(directory / DESCRIPTORS_FILE) as path, path.open("wb") as stream:
        np.savez(stream, descriptors=descriptors[has_anatomy], ids=np.array(subjects)[has_anatomy])


def find_training_subjects(directory: Path, descriptors: Array) -> list[tuple[int, str]]:
    """Match new scans to the subjects of a run by their anatomy.

    Args:
        directory: The run's inputs. Release 0.1.0 stored no descriptors, so nothing matches.
        descriptors: The descriptors of the new scans, shape (scans, features).

    Returns:
        The index of a new scan and the id of a training subject, for each match.

    Raises:
        InputError: The stored descriptors are corrupt.
    """
    if not (path := directory / DESCRIPTORS_FILE).exists():
        return []
    try:
        with np.load(path) as archive:
            ids = archive["ids"].astype(str)
            references = archive["descriptors"].reshape(len(ids), descriptors.shape[1])
            combined = np.vstack([references, descriptors])
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy the run again.") from None
    # The new scans share one code, so that only the run's scans are their neighbors.
    codes = np.append(np.unique(ids, return_inverse=True)[1], [-1] * len(descriptors))
    return [
        (second - len(ids), str(ids[first]))
        for first, second, _ in find_matches(combined, codes)
        if first < len(ids) <= second
    ]
