"""Tests of reading region time series from tables in many formats."""

import gzip
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.io import savemat

from adx.imaging.errors import ScanError
from adx.preprocess.fmri.regions import read_series
from tests.support.bold_runs import AAL_NAMES, make_noise, write_csv

VALUES = make_noise(volume_count=20)
NAMED, UNLABELED = pd.DataFrame(VALUES, columns=AAL_NAMES), pd.DataFrame(VALUES)
SORTED_AS_TEXT = UNLABELED.rename(columns=lambda index: str(index + 1)).sort_index(axis=1)
NO_LABELS = {"header": False, "index": False}


def read_aal_series(path, rows="auto"):
    return read_series(path, AAL_NAMES, AAL_NAMES[:90], rows)


def make_text_writer(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


WRITERS = {
    "unlabeled.csv": lambda path: UNLABELED.to_csv(path, **NO_LABELS),
    "regions_in_rows.csv.gz": lambda path: UNLABELED.T.to_csv(path, **NO_LABELS),
    "cerebrum.csv": lambda path: UNLABELED.iloc[:, :90].to_csv(path, **NO_LABELS),
    "indexed.csv": UNLABELED.to_csv,
    "indexed_rows.csv": UNLABELED.T.to_csv,
    "sorted_as_text.csv": UNLABELED.add_prefix("ROI_").sort_index(axis=1).to_csv,
    "unlabeled_text_order.csv": lambda path: SORTED_AS_TEXT.to_csv(path, index=False),
    "text_order_rows.csv": SORTED_AS_TEXT.T.to_csv,
    "named.tsv": lambda path: NAMED.to_csv(path, sep="\t", index=False),
    "named_rows.csv": NAMED.T.to_csv,
    "named_rows_no_header.csv": lambda path: NAMED.T.to_csv(path, header=False),
    "reversed.csv": NAMED.iloc[:, ::-1].rename(columns=str.upper).to_csv,
    "respelled.csv": NAMED.rename(
        columns=lambda name: name.replace("Cingulum", "Cingulate")
    ).to_csv,
    "seconds.csv": NAMED.set_axis(pd.Index(np.arange(20) * 2.5, name="time")).to_csv,
    "codes.csv": lambda path: UNLABELED.set_axis(2001 + np.arange(116) ** 2, axis=1).to_csv(
        path, index=False
    ),
    "r.txt": lambda path: UNLABELED.add_prefix("V").to_csv(path, sep=" ", index_label=False),
    "afni.1D": lambda path: np.savetxt(path, VALUES, "%12.2f", header="made by a program"),
    "german.csv": make_text_writer(
        "Lauf 1\r\n\r\n" + NAMED.to_csv(sep=";", decimal=","), "utf-8-sig"
    ),
    "trailing.tsv": make_text_writer(
        UNLABELED.to_csv(sep="\t", **NO_LABELS).replace("\n", "\t\n"), "utf-16"
    ),
    "comment_column.csv": NAMED.assign(note="checked").to_csv,
    "mixed_decimal_marks.tsv": make_text_writer(NAMED.to_csv(sep="\t").replace(".", ",", 300)),
    "sheet.xlsx": lambda path: NAMED.to_excel(path, startrow=2, startcol=1),
    "array.npy": lambda path: np.save(path, VALUES.T),
    "ROISignals_1.mat": lambda path: savemat(path, {"ROISignals": VALUES}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_all_formats_give_the_same_series(name, tmp_path):
    WRITERS[name](tmp_path / name)
    signals = read_aal_series(tmp_path / name)
    assert signals.names == AAL_NAMES[:90]
    np.testing.assert_allclose(signals.values, VALUES[:, :90])


def test_unlabeled_table_of_another_atlas_needs_an_orientation(tmp_path):
    write_csv(tmp_path / "a.csv", VALUES[:, :7])
    with pytest.raises(ScanError, match=r"20 rows and 7 columns.*fmri\.rows=time"):
        read_aal_series(tmp_path / "a.csv")
    assert read_aal_series(tmp_path / "a.csv", "time").names == list("1234567")
    assert read_aal_series(tmp_path / "a.csv", "regions").values.shape == (7, 20)


def test_all_named_regions_of_another_atlas_are_used(tmp_path):
    names = [f"{side}H_Vis_{number}" for side in "LR" for number in range(58)]
    write_csv(tmp_path / "a.csv", VALUES, names)
    assert read_aal_series(tmp_path / "a.csv").names == names


@pytest.mark.parametrize("missing", ["n/a", "", "NaN"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_region_without_values_becomes_zeros(missing, is_transposed, tmp_path):
    table = NAMED.assign(Precentral_L=np.nan, Insula_R=np.nan)
    (table.T if is_transposed else table).to_csv(
        tmp_path / "a.csv", na_rep=missing, index=is_transposed
    )
    np.testing.assert_allclose(
        read_aal_series(tmp_path / "a.csv").values, table.fillna(0).iloc[:, :90]
    )


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (NAMED.mask(VALUES[4, 1] == NAMED).to_csv, "no finite value at time point"),
        (NAMED.astype(object).mask(VALUES[0, 1] == NAMED, "text").to_csv, 'row 2: "text"'),
        (NAMED.astype(object).mask(VALUES[0, 1] == NAMED, "1,234").to_csv, "thousands"),
        (NAMED.assign(Precentral_L="1.5 mV").to_csv, 'row 2: "1.5 mV"'),
        (NAMED.corr().to_csv, "connectivity matrix"),
        (lambda path: write_csv(path, make_noise(volume_count=90)), "time axis is ambiguous"),
        (NAMED.rename(columns={"Insula_R": "Insula_L"}).to_csv, "Insula_L"),
        (make_text_writer(""), "no table of numbers"),
        (lambda path: path.write_bytes(gzip.compress(NAMED.to_csv().encode())[:900]), "no table"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(write, message, tmp_path):
    write(tmp_path / "a.csv")
    with pytest.raises(ScanError, match=message):
        read_aal_series(tmp_path / "a.csv")


def test_header_without_row_index_leaves_orientation_ambiguous(tmp_path):
    pd.DataFrame(np.tile(VALUES.T, 10)).add_prefix("#").to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ScanError, match="time axis is ambiguous"):
        read_aal_series(tmp_path / "a.csv")


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return tmp_path_factory.mktemp("series") / "a.csv"


@given(
    shape=st.tuples(st.integers(20, 30), st.integers(3, 8)),
    seed=st.integers(0, 99),
    dialect=st.sampled_from(
        [{"sep": ","}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"sep": " "}]
    ),
    has_index=st.booleans(),
    is_transposed=st.booleans(),
)
def test_named_series_round_trip_in_any_dialect(
    table_path, shape, seed, dialect, has_index, is_transposed
):
    values = np.random.default_rng(seed).normal(size=shape)
    table = pd.DataFrame(values, columns=AAL_NAMES[: shape[1]])
    table = table.T if is_transposed else table
    label_options = {"header": has_index} if is_transposed else {"index": has_index}
    table.to_csv(table_path, **dialect, index_label="index", **label_options)
    signals = read_aal_series(table_path)
    assert signals.names == AAL_NAMES[: shape[1]]
    np.testing.assert_allclose(signals.values, values)


@given(st.lists(st.lists(st.sampled_from([*'123a" ', "", "0.5", "nan"]), max_size=5), max_size=5))
@example([["1", "2", "3", "4"], ["1", "2", "3", "4"]])
def test_arbitrary_text_gives_finite_series_or_a_scan_error(table_path, rows):
    table_path.write_text("\n".join(map(",".join, rows)))
    with suppress(ScanError):
        assert np.isfinite(read_aal_series(table_path, "time").values).all()
