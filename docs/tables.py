"""Rewrite the tables of operators.md from the catalogue, those of findings.md from data/cases, and those
of support.md from data/support.json.

`make docs` runs it. Given the folders of sweeps of chains, it first takes data/support.json from them.
"""

import json
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from opdiff import backends, operators
from opdiff.operators.base import REQUIRED, Operator

DOCS = Path(__file__).parent
CASES = DOCS.parent / "data/cases"
EXPORTS, SUPPORT = CASES / "exports", DOCS.parent / "data/support.json"
SECTIONS = {
    "crash": "Crashes",
    "gradient": "Wrong gradients",
    "result": "Wrong results",
    "precision": "Losses of precision",
    "": "Differences with nobody at fault",
}
EXPORT_SECTIONS = {
    "crash": "Crashes on export routes",
    "export": "Results that exporting changes",
    "error": "Valid models on which a route raises",
}
PROJECTS = ("Paddle", "Paddle2ONNX", "PyTorch", "ONNX Runtime", "OpenVINO")
MARK, SUPPORT_MARK = "<!-- findings: make docs -->\n", "<!-- support: make docs -->\n"
EXPORTS_HEADING, EXPORTS_MARK = "\n## Export bugs\n", "<!-- export findings: make docs -->\n"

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


@dataclass(frozen=True)
class ExportFinding:
    """The [finding] table of a case file in data/cases/exports."""

    what: str
    target: str  # the route that shows it
    eager: str
    routed: str  # what the route gives
    fault: Literal["crash", "export", "error"]  # opdiff blames nobody for an error
    project: str
    newest: str  # the target with that project's newest release
    is_fixed: bool = False  # there
    cured_without: str = ""  # a pass
    same_cause_as: str = ""  # the name of the row that is counted for both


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
    """The [finding] table of each case file that has one, but for those of export routes."""
    documents = {path: _read(path) for path in sorted(CASES.rglob("*.toml")) if path.parent != EXPORTS}
    return {
        path: Finding(**{"what": each.get("title"), "thread": each.get("source")} | each["finding"])
        for path, each in documents.items()
        if "finding" in each
    }


def export_findings() -> dict[Path, ExportFinding]:
    documents = {path: _read(path) for path in sorted(EXPORTS.glob("*.toml"))}
    return {path: ExportFinding(each["title"], **each["finding"]) for path, each in documents.items()}


def _read(path: Path) -> dict:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [columns := list(columns), ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def export_row(path: Path, finding: ExportFinding) -> list[str]:
    file = f"../data/cases/exports/{path.stem}"
    what = finding.what + (f". Cured without `{finding.cured_without}`" if finding.cured_without else "")
    what += f". Counted with {finding.same_cause_as}" if finding.same_cause_as else ""
    newest = "**fixed**" if finding.is_fixed else "still there"
    links = f"[{path.stem}]({file}.toml), [script]({file}.py)"
    return [links, what, f"`{finding.target}`", finding.eager, finding.routed, finding.project, newest]


def of_exports() -> str:
    found = export_findings()
    counted = [each for each in found.values() if not each.same_cause_as]
    chosen = {name: [x for x in counted if x.fault == key] for key, name in EXPORT_SECTIONS.items()}
    chosen |= {"In all": counted, "Of those, already fixed": [each for each in counted if each.is_fixed]}
    counts = (
        (name, *(sum(each.project == project for each in own) for project in PROJECTS), len(own))
        for name, own in chosen.items()
    )
    text = "\n" + _table(["Export bugs", *PROJECTS, "All"], counts)
    for key, heading in EXPORT_SECTIONS.items():
        own = sorted(
            (x for x in found.items() if x[1].fault == key), key=lambda x: PROJECTS.index(x[1].project)
        )
        columns = ["Case", "What", "Route", "Eager", "On the route", "Project", "In its newest release"]
        text += f"\n### {heading}\n\n" + _table(columns, (export_row(*each) for each in own))
    return text


def take_support(folders: Iterable[str]) -> None:
    """Keeps the cells of these sweeps, by framework, step and target."""
    held: dict = {}
    for folder in folders:
        sweep = json.loads(Path(folder, "sweep.json").read_text(encoding="utf-8"))
        for cell in sweep["matrix"]:
            own = held.setdefault(
                re.split(r"\W", cell["target"])[0], {"chains": {}, "layers": {}, "functions": {}}
            )
            own["chains"][cell["target"]] = sweep["cases"]
            troubles = (": ".join(filter(None, each.values())) for each in cell["troubles"])
            words = "; ".join(dict.fromkeys(troubles)) or cell["standing"]
            own["layers" if cell["is_layer"] else "functions"].setdefault(cell["step"], {})[
                cell["target"]
            ] = words
    SUPPORT.write_text(json.dumps(held, indent=1) + "\n", encoding="utf-8")


def with_support(page: str) -> str:
    text = ""
    for framework, own in json.loads(SUPPORT.read_text(encoding="utf-8")).items():
        targets, title = list(own["chains"]), backends.framework(framework).title
        drawn = ", ".join(f"{count:,} on `{target}`" for target, count in own["chains"].items())
        text += f"\n## {title}\n\nChains drawn: {drawn}.\n"
        for kind in ("layers", "functions"):
            steps = sorted(own[kind], key=str.lower)
            rows = {step: [own[kind][step].get(each, "untried") for each in targets] for step in steps}
            right = [
                step for step in steps if kind == "functions" and set(rows[step]) <= {"right", "untried"}
            ]
            shown = ([f"`{step}`", *rows[step]] for step in steps if step not in right)
            text += f"\n### {title}'s {kind}\n\n" + _table(["Step", *(f"`{x}`" for x in targets)], shown)
            if right:
                text += f"\nRight wherever they were tried: {', '.join(f'`{step}`' for step in right)}.\n"
    return page.partition(SUPPORT_MARK)[0] + SUPPORT_MARK + text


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
    prose = page.partition(MARK)[0], page.partition(EXPORTS_HEADING)[2].partition(EXPORTS_MARK)[0]
    return f"{prose[0]}{MARK}{text}{EXPORTS_HEADING}{prose[1]}{EXPORTS_MARK}{of_exports()}"


if __name__ == "__main__":
    if sys.argv[1:]:
        take_support(sys.argv[1:])
    pages = {"operators.md": rewritten, "findings.md": with_findings, "support.md": with_support}
    for name, rewrite in pages.items():
        (DOCS / name).write_text(rewrite((DOCS / name).read_text(encoding="utf-8")), encoding="utf-8")
