"""The specification's vectors, in groups that one array call can serve."""

from collections import defaultdict

from support.shared import vector_rows


def grouped(name, *keys):
    groups = defaultdict(list)
    for row in vector_rows(name):
        groups[tuple(row[key] for key in keys)].append(row)
    return groups.items()


def column(rows, name):
    return [int(row[name], 0) for row in rows]


def expected(rows):
    return list(zip(column(rows, "output"), column(rows, "flags"), strict=True))
