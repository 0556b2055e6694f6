"""The words that results are made of. They stay plain text, as in the JSON. The manual defines them."""

from typing import Literal, get_args

Failed = Literal["error", "crash", "timeout"]
Absent = Literal["unsupported", "skipped"]
Status = Literal["ok", Failed, Absent]

# Of one tensor, from the gravest to the mildest.
Diverging = Literal["shape", "dtype", "nonfinite", "precision", "value", "unstable"]
Verdict = Literal[Diverging, "equivalent", "kink", "rounding", "agree", "uncompared"]

Overall = Literal["agree", "diverge", "incomplete"]  # of a whole check or sweep
Grade = Literal["ok", "kink", "wrong", "unchecked"]  # of a gradient, against finite differences
FaultKind = Literal[
    "crash", "nondeterministic", "gradient", "documented", "consistency", "export", "precision", "reference"
]
FindingStatus = Literal["reproduced", "not_reproduced", "not_run"]
Basis = Literal["measured", "modelled"]
Whose = Literal["framework", "user", "nobody", "undecided"]  # who has to act on a finding

BASES: tuple[Basis, ...] = get_args(Basis)
OWNERS: tuple[Whose, ...] = get_args(Whose)
FAILED: tuple[Failed, ...] = get_args(Failed)
ABSENT: tuple[Absent, ...] = get_args(Absent)
DIVERGING: tuple[Diverging, ...] = get_args(Diverging)
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
EXIT_CODES: dict[Overall, int] = {"agree": 0, "diverge": 1, "incomplete": 3}
