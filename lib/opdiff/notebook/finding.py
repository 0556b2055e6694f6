"""One claim that a notebook tested, and what this run showed."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, cast

from .. import backends
from ..analysis import wording
from ..analysis.diagnosis import Fault
from ..core import words
from ..core.errors import require_known
from ..core.vocabulary import BASES, OWNERS, Basis, FindingStatus, Whose
from ..formats.findings import MIME_TYPE, FindingEntry
from ..render import html, standing


@dataclass
class Finding:
    """The status and the blame are computed. A notebook puts the words in `summary`, `figure` and `fix`.

    Its headline is `claim` if it was reproduced, and `denial` if it was not.
    """

    id: str
    claim: str
    status: FindingStatus
    summary: str
    figure: str = ""  # the one number to remember
    blame: str = ""
    at_fault: tuple[str, ...] = ()
    live: bool | None = None  # whether `release` shows it
    release: str = ""  # the newest that was run, of the framework concerned
    untried: str = ""  # a newer release that opdiff knows of
    basis: Basis = "measured"
    denial: str = ""  # what holds where the claim does not, such as "The two models agree"
    whose: Whose = "undecided"  # who has to act. Only a framework's bug or the user's mistake is shown in red
    project: str = ""  # that the bug is to be reported to
    place: str = ""  # the layer, line or operator
    fix: str = ""  # one sentence that says what to change

    def __post_init__(self) -> None:
        if self.at_fault:
            self.whose = "framework"

    @property
    def headline(self) -> str:
        """The result in one line, as a report shows it."""
        return standing.headline(cast(FindingEntry, asdict(self)))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        require_known("basis", [self.basis], BASES)
        require_known("whose", [self.whose], OWNERS)
        # No release can be said to have what only a model shows.
        entry = asdict(self) | (
            {"live": None, "release": "", "untried": ""} if self.basis != "measured" else {}
        )
        return {
            MIME_TYPE: {"finding": entry},
            "text/html": html.render("finding.html", finding=entry),
            "text/plain": f"{self.id}: {self.status}: {self.summary}",
        }


def blame_for(faults: Iterable[Fault]) -> str:
    """Says who is at fault, and of what. A converter or a runtime is named before the targets that use it."""
    frameworks = {each.project.name for each in backends.frameworks().values() if each.project}
    kinds: dict[tuple[str | None, str], list[str]] = {}
    for fault in faults:
        project = None if fault.project in frameworks else fault.project
        kinds.setdefault((project, fault.target), []).append(fault.kind)
    alike: dict[tuple[str | None, str], list[str]] = {}
    for (project, target), own in kinds.items():
        alike.setdefault((project, wording.kinds(own)), []).append(target)
    return "; ".join(
        f"{f'{project}, on ' if project else ''}{words.listing(targets)} ({kind})"
        for (project, kind), targets in alike.items()
    )


def project_of(faults: Iterable[Fault]) -> str:
    """Names the projects that these faults were traced to, or is empty if none was."""
    named = [fault.project for fault in faults if fault.project]
    return words.listing(named) if named else ""
