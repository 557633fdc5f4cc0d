"""Embed a distance matrix by MDS, and write the labelled coordinates and a figure."""

import argparse
from pathlib import Path

from .output import add_json_option, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, help="distances in CSV, TSV or xlsx: square, a triangle, or pairs")
    add(
        "--method",
        choices=["classical", "stress", "sammon", "nonmetric"],
        help="default: classical, or stress if distances are missing",
    )
    add("--dim", type=int, default=2, help="the number of coordinates (default 2)")
    add("--out", type=Path, default=Path(), help="a .csv file, or a directory for TABLE-mds.csv")
    add("--symmetrise", "--symmetrize", action="store_true", help="average A to B and B to A")
    add("--similarities", action=argparse.BooleanOptionalAction, help="the values are similarities")
    add("--decimal", help="the decimal separator, '.' or ',', if the table leaves it ambiguous")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> None:
    from course_lib.applications.mapping import make_map, select_method
    from course_lib.data.io.distances import read_distance_pairs

    source, out = arguments.table, arguments.out
    known = read_distance_pairs(
        source, arguments.symmetrise, arguments.similarities, arguments.decimal
    )
    size = len(known.labels)
    # The limit is checked before to_table allocates the matrix.
    method = select_method(arguments.method, size, len(known.values) == size * (size - 1) // 2)
    result = make_map(known.to_table(), method, arguments.dim)
    out = out if out.suffix.lower() == ".csv" else out / f"{source.stem}-mds.csv"
    paths = dict(zip(("coordinates", "picture"), map(str, result.save(out)), strict=True))
    summary = {"method": method, "items": size, "stress": result.stress, "labels": known.labels}
    print_table(summary | {"points": result.points.tolist()} | paths, arguments.json)
