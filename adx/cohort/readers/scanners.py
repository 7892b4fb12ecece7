"""Scanner model and field strength from BIDS sidecars, ADNI XML files and DICOM headers."""

import json
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import dcm2niix

from adx.tabular import parsers
from adx.tabular.reader import ColumnSpec, TableRecord

# Each field's BIDS key, followed by its names in ADNI's imaging protocols and image lists.
_FIELD_NAMES = (
    ["Manufacturer", "scanner_manufacturer"],
    ["ManufacturersModelName", "Mfg Model", "scanner_model"],
    ["MagneticFieldStrength", "Field Strength"],
)
SCANNER_COLUMNS = {names[0]: ColumnSpec(names) for names in _FIELD_NAMES}
_MANUFACTURERS = {"siemens": "Siemens", "philips": "Philips", "ge": "GE"}
_MAX_TESLA = 30


def get_scanner_fields(metadata: Mapping[str, object]) -> TableRecord:
    """Return `scanner` and `field_strength` (tesla), omitting a field that `metadata` lacks."""
    manufacturer, model, strength = (
        next((str(metadata[name]).strip() for name in names if metadata.get(name)), "")
        for names in _FIELD_NAMES
    )
    manufacturer = _MANUFACTURERS.get(manufacturer.partition(" ")[0].lower(), manufacturer)
    scanner = f"{manufacturer} {model}".strip()
    fields: TableRecord = {"scanner": scanner} if scanner else {}
    with suppress(ValueError):
        if 0 < (tesla := parsers.parse_field_strength(strength)) <= _MAX_TESLA:
            fields["field_strength"] = tesla
    return fields


def read_json_metadata(path: Path) -> TableRecord:
    """Return a JSON file's object; empty if the file is absent or invalid."""
    with suppress(OSError, ValueError, TypeError):
        return {} | json.loads(path.read_bytes())
    return {}


def read_xml_metadata(path: Path) -> TableRecord:
    """Return the imaging protocol in an XML file of ADNI's archive; empty if it has none."""
    with suppress(OSError, ElementTree.ParseError):
        terms = ElementTree.parse(path).iterfind(".//{*}protocol")
        return {term.get("term", ""): term.text for term in terms}
    return {}


def read_dicom_metadata(path: Path) -> TableRecord:
    """Return one DICOM file's header under BIDS keys; empty if the file is unreadable."""
    if not path.is_file() or not path.stat().st_size:
        return {}
    with TemporaryDirectory() as output_directory:
        # Ignore the user's defaults, read only this file, and write only the sidecar.
        options = ["-g", "i", "-s", "y", "-b", "o", "-f", "header", "-o", output_directory]
        subprocess.run([dcm2niix.bin, *options, path], capture_output=True, check=False)
        return next(map(read_json_metadata, Path(output_directory).glob("*.json")), {})
