"""The numeric options that several commands share."""

from typing import Annotated

import typer

FromOption = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="TYPE", help="The input's type, unless the file or its name says it."
    ),
]
RoundingOption = Annotated[
    str | None,
    typer.Option(
        "--rounding",
        metavar="MODE",
        help="rne, rna, rhb, rtz, rtm, rtp or rto, or a name such as nearest-even or CAST_RINT.",
    ),
]
SaturateOption = Annotated[
    bool,
    typer.Option("--saturate/--no-saturate", help="Clamp to the largest finite value on overflow."),
]
ProfileOption = Annotated[
    str, typer.Option("--profile", metavar="NAME", help="Whose rules apply: pto, ocp or ascend.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
