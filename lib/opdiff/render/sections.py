"""A notebook works towards a finding, and a reader starts from it. So a report reorders each section."""

import re
from collections.abc import Iterator, Sequence

from nbformat import NotebookNode, from_dict

from ..formats.findings import MIME_TYPE

_HEADING = re.compile(r"\s*(##? .*)\n?")
_BACK = "[↑ Back to the findings](#findings)"


def answers_first(cells: Sequence[NotebookNode]) -> list[NotebookNode]:
    """Puts each finding just above its evidence, and its script and a link back just below that."""
    ordered = []
    for heading, *body in _sections(cells):
        ordered += [heading, *(cell for part in _parts(body) for cell in _reordered(part))]
    return _with_folds_joined(ordered)


def note(markdown: str) -> NotebookNode:
    """Makes an output that shows a line of the report's own."""
    return from_dict({"output_type": "display_data", "metadata": {}, "data": {"text/markdown": markdown}})


def role(output: NotebookNode) -> str:
    """Says whether an output is a "finding" or a "script". For any other it gives nothing."""
    return next(
        (key for key in ("finding", "script") if key in output.get("data", {}).get(MIME_TYPE, ())), ""
    )


def _sections(cells: Sequence[NotebookNode]) -> Iterator[list[NotebookNode]]:
    """Splits the cells at each heading. A section starts with a cell that holds only its heading, if any."""
    section = [_prose("")]
    for cell in cells:
        if heading := cell.cell_type == "markdown" and _HEADING.match(cell.source):
            yield section
            section = [_prose(heading[1]), from_dict(cell | {"source": cell.source[heading.end() :]})]
        else:
            section.append(cell)
    yield section


def _roles(cell: NotebookNode) -> list[str]:
    """Gives the role of each thing that a cell shows. What it prints, such as progress, does not count."""
    return [role(output) for output in cell.get("outputs", ()) if "data" in output]


def _parts(body: Sequence[NotebookNode]) -> Iterator[list[NotebookNode]]:
    """Splits a section after each cell with a finding and its scripts, unless that finding is the last."""
    part: list[NotebookNode] = []
    for position, cell in enumerate(body):
        if _has_finding(part) and set(_roles(cell)) != {"script"} and _has_finding(body[position:]):
            yield part
            part = []
        part.append(cell)
    yield part


def _has_finding(cells: Sequence[NotebookNode]) -> bool:
    return any("finding" in _roles(cell) for cell in cells)


def _reordered(part: list[NotebookNode]) -> list[NotebookNode]:
    """Moves the part's finding to its top. A cell that shows findings above their evidence stays as it is."""
    holder = next((cell for cell in part if "finding" in _roles(cell)), None)
    if not holder:
        return part
    roles = [each for cell in part for each in _roles(cell)]
    is_in_order = roles[0] == "finding" and "" in _roles(holder)
    if is_in_order or roles.count("finding") > 1:
        holder.outputs = list(_with_links_back(holder.outputs))
        return part
    outputs = [output for cell in part for output in cell.get("outputs", ())]
    findings, scripts = ([each for each in outputs if role(each) == name] for name in ("finding", "script"))
    for cell in part:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not role(output)]
    return [_showing(findings), *part, _showing(scripts), _prose(_BACK)]


def _with_links_back(outputs: Sequence[NotebookNode]) -> Iterator[NotebookNode]:
    """Adds a link back after each finding's evidence, and after the last finding."""
    is_in_finding = has_evidence = False
    for output in outputs:
        is_finding = role(output) == "finding"
        if is_finding and has_evidence:
            yield note(_BACK)
        has_evidence = is_in_finding and not is_finding
        is_in_finding = is_in_finding or is_finding
        yield output
    yield note(_BACK)


def _with_folds_joined(cells: Sequence[NotebookNode]) -> list[NotebookNode]:
    """Code with nothing to show between it folds away under one line."""
    joined: list[NotebookNode] = []
    for cell in (each for each in cells if each.source.strip() or each.get("outputs")):
        if joined and joined[-1].cell_type == cell.cell_type == "code" and not joined[-1].outputs:
            cell.source = f"{joined.pop().source}\n\n{cell.source}".strip()
        joined.append(cell)
    for number, cell in enumerate(joined):
        cell.id = f"cell-{number}"
    return joined


def _prose(text: str) -> NotebookNode:
    return from_dict({"cell_type": "markdown", "metadata": {}, "source": text})


def _showing(outputs: list[NotebookNode]) -> NotebookNode:
    return from_dict(
        {"cell_type": "code", "metadata": {}, "source": "", "execution_count": None, "outputs": outputs}
    )
