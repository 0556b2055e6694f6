"""Rewrite the tables of operators.md from the catalogue, and those of findings.md from data/cases.

`make docs` runs it.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from opdiff import operators
from opdiff.operators.base import REQUIRED, Operator

DOCS = Path(__file__).parent
CASES = DOCS.parent / "data/cases"
SECTIONS = {
    "crash": "Crashes",
    "gradient": "Wrong gradients",
    "result": "Wrong results",
    "precision": "Losses of precision",
    "": "Differences with nobody at fault",
}
MARK = "<!-- findings: make docs -->\n"

Evidence = Literal["crash", "forward", "rerun", "float64", "spelling", "own", "documented", "second"]
EVIDENCE: dict[Evidence, str] = {
    "crash": "The crash",
    "forward": "Its forward pass",
    "rerun": "Its second run",
    "float64": "Its float64 result",
    "spelling": "Another spelling",
    "own": "Its own `{own}`",
    "documented": "[Its formula]({link})",
    "second": "PyTorch and the reference",
}


@dataclass(frozen=True)
class Finding:
    """The [finding] table of a case file."""

    what: str
    torch: str
    paddle: str
    verdict: str
    thread: str | None = None
    release: str | None = None  # of Paddle, if not the newest
    fault: str = ""  # its kind
    at_fault: Literal["Paddle", "PyTorch", "Both", "–"] = "–"
    evidence: Evidence | None = None
    own: str = ""  # other code of the framework at fault, which gives the right result
    link: str = ""  # to the page that has the formula
    same_cause_as: str = ""  # the name of the row that is counted for both

    def __post_init__(self) -> None:
        if bool(self.fault) != (self.evidence in EVIDENCE):
            raise ValueError(f"{self.what}: a fault, and only a fault, has evidence, one of {list(EVIDENCE)}")
        if (bool(self.own), bool(self.link)) != (self.evidence == "own", self.evidence == "documented"):
            raise ValueError(f"{self.what}: the evidence 'own' goes with own, and 'documented' with link")

    @property
    def section(self) -> str:
        return self.fault if self.fault in SECTIONS else "result"

    @property
    def is_counted(self) -> bool:
        return not (self.release or self.same_cause_as)


def catalogue(operator: Operator) -> Iterator[Iterable[str]]:
    inputs = [*operator.inputs, *(f"[{name}]" for name in operator.optional_inputs)]
    attrs = [f"**{name}**" if default is REQUIRED else name for name, default in operator.attrs.items()]
    yield ", ".join(inputs), ", ".join(attrs)


def rules(operator: Operator) -> Iterator[Iterable[str]]:
    for rule, values in operator.rules.items():
        yield f"`{rule}`", ", ".join(f"`{value}`" for value in values), operator.choices.get(rule, "")


def conventions(operator: Operator) -> Iterator[Iterable[str]]:
    for each in operator.conventions:
        sides = zip((each.paddle, each.torch), each.links, strict=True)
        yield each.summary, *(f"[`{each.rule} = {value}`]({link})" for value, link in sides)


def ruled_out(operator: Operator) -> Iterator[Iterable[str]]:
    for each in operator.ruled_out:
        yield f"`{each.rule} = {' or '.join(each.values)}`", each.behaviour, f"[{each.fact}]({each.link})"


def rewritten(page: str) -> str:
    for rows in (catalogue, rules, conventions, ruled_out):
        body = "".join(
            f"| `{name}` | {' | '.join(row)} |\n"
            for name, operator in sorted(operators.catalogue().items())
            for row in rows(operator)
        )
        heading = re.search(rf"<!-- {rows.__name__}: make docs -->\n\n.*\n.*\n((?:\|.*\n)*)", page)
        page = page[: heading.start(1)] + body + page[heading.end(1) :]
    return page


def findings() -> dict[Path, Finding]:
    """The [finding] table of each case file that has one."""
    documents = {
        path: tomllib.loads(path.read_text(encoding="utf-8")) for path in sorted(CASES.rglob("*.toml"))
    }
    return {
        path: Finding(**{"what": each.get("title"), "thread": each.get("source")} | each["finding"])
        for path, each in documents.items()
        if "finding" in each
    }


def row(path: Path, finding: Finding) -> str:
    name = path.relative_to(CASES).with_suffix("").as_posix()
    what = f"**{finding.release}:** {finding.what}" if finding.release else finding.what
    if finding.thread:
        what += f" ([#{finding.thread.rpartition('/')[2]}]({finding.thread}))"
    if finding.same_cause_as:
        what += f". Counted with {finding.same_cause_as}"
    cells = [what, finding.torch, finding.paddle, finding.verdict]
    if finding.evidence:
        cells += [finding.at_fault, EVIDENCE[finding.evidence].format(own=finding.own, link=finding.link)]
    return f"| [{name}](../data/cases/{name}.toml) | {' | '.join(cells)} |\n"


def with_findings(page: str) -> str:
    found = findings()
    counts = Counter((each.section, each.at_fault) for each in found.values() if each.is_counted)
    sides = ("Paddle", "PyTorch", "Both")
    text = f"\n| Bugs in the newest releases | {' | '.join(sides)} |\n| --- | --- | --- | --- |\n"
    for key, heading in SECTIONS.items():
        text += f"| {heading} | {' | '.join(str(counts[key, side]) for side in sides)} |\n" if key else ""
    text += f"| In all | {' | '.join(str(sum(counts[key, side] for key in SECTIONS)) for side in sides)} |\n"
    for key, heading in SECTIONS.items():
        columns = ["Case", "What", "PyTorch", "Paddle", "Verdict", *(["At fault", "Evidence"] if key else [])]
        text += f"\n## {heading}\n\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|\n"
        text += "".join(row(path, each) for path, each in found.items() if each.section == key)
    return page.partition(MARK)[0] + MARK + text


if __name__ == "__main__":
    for name, rewrite in {"operators.md": rewritten, "findings.md": with_findings}.items():
        (DOCS / name).write_text(rewrite((DOCS / name).read_text(encoding="utf-8")), encoding="utf-8")
