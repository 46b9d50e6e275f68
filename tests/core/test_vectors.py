"""Results of the executable PTO specification, and cases that other implementations got wrong."""

import dataclasses
from collections import defaultdict

import numpy as np
import pytest
from support.shared import vector_rows

import tilecast as tc

CONVERSIONS = ["convert-integer.csv", "convert-e8m0.csv", "convert-float.csv", "field-cases.csv"]


def test_descriptors():
    rows = vector_rows("descriptors.csv")
    assert [row["type"] for row in rows] == [fmt.name for fmt in tc.FORMATS]
    for row in rows:
        fmt = tc.get_format(row["type"])
        fields = dataclasses.asdict(fmt.descriptor)
        assert list(fields) == list(row)[2:23]
        assert fields.pop("kind") == row["kind"]
        assert fields == {name: int(row[name]) for name in fields}
        assert fmt.type_code == int(row["type_code"])
        assert fmt.canonical_nan == (
            int(row["canonical_nan"], 16) if row["canonical_nan"] else None
        )


def test_decomposition_and_classes():
    by_type = defaultdict(list)
    for row in vector_rows("decompose.csv"):
        by_type[row["type"]].append(row)
    for name, rows in by_type.items():
        fmt = tc.get_format(name)
        codes = [int(row["code"], 16) for row in rows]
        parts = [tuple(int(row[field]) for field in tc.Decomposition._fields) for row in rows]
        classes = [row["class"] for row in rows]
        assert [fmt.decompose(code) for code in codes] == parts
        assert [fmt.classify(code).value for code in codes] == classes
        array = np.array(codes, fmt.code_dtype)
        assert list(zip(*fmt.decompose(array), strict=True)) == parts
        assert fmt.classify(array).tolist() == classes


def grouped_cases(name):
    groups = defaultdict(list)
    for row in vector_rows(name):
        groups[row["source"], row["destination"], row["rounding"], row["saturate"] == "1"].append(
            row
        )
    return groups.items()


def assert_rows(rows, results):
    for row, (code, flags) in zip(rows, results, strict=True):
        assert code == int(row["output"], 16), row
        assert "flags" not in row or flags == int(row["flags"], 16), row


@pytest.mark.parametrize("name", CONVERSIONS)
def test_array_conversions(name, engine):
    for (source, destination, rounding, saturate), rows in grouped_cases(name):
        x = tc.from_codes([int(row["input"], 16) for row in rows], source)
        y = tc.convert(x, destination, rounding=rounding, saturate=saturate, element_flags=True)
        assert_rows(rows, zip(y.codes.tolist(), y.element_flags.tolist(), strict=True))


@pytest.mark.parametrize("name", CONVERSIONS)
def test_exact_conversions(name):
    for (source, destination, rounding, saturate), rows in grouped_cases(name):
        options = {"rounding": rounding, "saturate": saturate}
        codes = (int(row["input"], 16) for row in rows)
        assert_rows(rows, (tc.exact.convert(x, source, destination, **options) for x in codes))
