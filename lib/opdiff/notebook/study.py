"""One run of a notebook: its targets, what ran on them, and its findings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from textwrap import shorten
from typing import Any

import numpy as np
from IPython.display import display

from .. import api, backends, models
from ..analysis import history
from ..analysis.diagnosis import Run
from ..backends import file_runners
from ..backends.targets import parse_target
from ..core import arrays, dtypes, sizes, words
from ..core.case import Case
from ..core.errors import InputError, Unavailable, within
from ..core.outcome import Outcome
from ..core.target import REFERENCE, Target
from ..execution import gpus, index, pool, runner
from ..formats import arrayfiles, casefile
from ..formats.findings import MIME_TYPE
from ..models import Located
from ..models.result.omissions import Omission
from ..render.blocks import Block, remark
from ..repro import reproduction
from ..result import History, Result
from . import liveness, parameters
from .finding import Finding, blame_for, project_of
from .record import Record

_LONGEST_ERROR = 200  # characters, in a finding's summary


class Study:
    """What a notebook runs its cases through. It remembers each run, for the report's last section."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.parameters = dict(values)
        self.timeout: float = values.get("timeout", runner.TIMEOUT)
        self.title = ""  # of the report; by default the notebook's first heading
        self.findings: dict[str, Finding] = {}  # the latest of each id
        self._record = Record()
        self.not_run = self._record.not_run

        given = [parse_target(text, for_files=bool(values.get("model"))) for text in values["targets"]]
        on_gpu = []
        if values.get("gpu", "never") != "never":
            if gpus.visible():
                on_gpu = [each.on("gpu") for each in given if each.device == "cpu" and each != REFERENCE]
            else:
                self.not_run["Every GPU row"] = gpus.absence()
        self.targets = list(dict.fromkeys([*given, *on_gpu]))
        builds = list(
            dict.fromkeys(each if each.route == "eager" else each.via("eager") for each in self.targets)
        )
        self.paddle = [each for each in builds if each.framework == "paddle"]
        self.torch = [each for each in builds if each.framework == "torch"]

    @property
    def ran(self) -> list[Outcome]:
        """One outcome for each target that has run so far, without its tensors."""
        return self._record.ran

    def routes(self, *routes: str) -> list[Target]:
        """Every Paddle build on each of these routes. Runtimes run on CPUs only."""
        suffixes = [parse_target(f"paddle:{route}") for route in routes]
        return [
            Target(
                build.framework, build.release, build.python, each.route, each.runtime_release, build.device
            )
            for build in self.paddle
            for each in suffixes
            if build.device == "cpu" or each.route not in backends.runtime_routes()
        ]

    def array(self, name: str, ranks: Sequence[int] = (), layout: str = "") -> np.ndarray | None:
        """The user's own array, from the file that a parameter names. Floats take the `dtype` parameter."""
        if not (path := self.parameters[name]):
            return None
        with within(f"parameter {name}"):
            array = arrayfiles.load(parameters.locate(path))
            if ranks and array.ndim not in ranks:
                raise InputError(f"{path}: expected the shape {layout}, and got {list(array.shape)}")
            return self.cast(array) if dtypes.is_inexact(array.dtype) else array

    def case(self) -> Case | None:
        """The case file that the `case` parameter names."""
        limit = sizes.parse_size(self.parameters.get("size_limit", arrays.SIZE_LIMIT))
        return casefile.read(parameters.locate(path), limit) if (path := self.parameters["case"]) else None

    def cast(self, array: np.ndarray) -> np.ndarray:
        return arrays.cast(array, dtypes.parse(self.parameters.get("dtype", "float32")))

    def run(self, case: Case, target: Target | str) -> Outcome:
        return self._record.add(api.run(case, target, self.timeout))

    def runs(self, case: Case, targets: Iterable[Target]) -> list[Run]:
        """Run the case on each target by itself, with no verdict."""
        return pool.side_by_side(lambda target: Run(self.run(case, target)), targets, noun="targets")

    def check(self, case: Case, targets: Iterable[Target | str] | None = None) -> Result:
        """Check the case, by default on every target, against the baseline that `baseline` chooses."""
        if targets is None:
            return self.against_baseline(case, self.targets)
        result = api.check(case, list(targets), self.timeout)
        for run in result.runs:
            self._record.add(run.outcome)
        return result

    def against_baseline(self, case: Case, targets: Iterable[Target]) -> Result:
        targets = list(dict.fromkeys(targets))
        # Workers take seconds to start, so they all start while the baseline is chosen.
        pool.side_by_side(runner.warm_up, [*self.torch[:1], *targets], noun="targets started")
        baseline = self.baseline(case)
        return self.check(case, [baseline, *([each for each in targets if each != baseline] or [REFERENCE])])

    def baseline(self, case: Case) -> Target:
        """The first PyTorch build that runs the case, or else the reference."""
        return next((build for build in self.torch if self.run(case, build).ok), REFERENCE)

    def locate(
        self, baseline: Any, other: Any, inputs: Any, targets: Sequence[Target] = (), **options: Any
    ) -> Located:
        """`opdiff.locate`, by default on the targets as they were given."""
        chosen = targets or self.parameters["targets"]
        located = models.locate(baseline, other, inputs, chosen, timeout=self.timeout, **options)
        self.note(located)
        return located

    def note(self, located: Located) -> None:
        """Remember what a comparison ran on, and what it did not run."""
        for name, release in zip(located.targets, located.versions, strict=True):
            self._record.tried(target := parse_target(name, for_files=True))
            if release and target.framework in file_runners.RECORDS:
                self._record.add(Outcome(target, "ok", version=release))
            elif release:  # a trivial call reads the rest of its environment
                from ..sweeps.tasks import TRIVIAL  # few notebooks need all that this imports

                probe = api.run(TRIVIAL, name, self.timeout)
                self._record.add(probe if probe.ok else Outcome(probe.target, "ok", version=release))
        for omission in located.omissions:
            assert isinstance(omission, Omission)  # only a result from a file has bare sentences
            self.not_run[omission.what()] = omission.why()

    def finding(
        self,
        id: str,
        claim: str,
        seen: Sequence[Run],
        tried: Sequence[Run],
        summary: Callable[[], str] | None = None,
        figure: Callable[[], str] = str,
        result: Result | Iterable[Result] | None = None,
        blame: str = "Undecided",
        needs: str = "a Paddle build",
        otherwise: str = "",
        denial: str = "",
    ) -> Finding:
        """The finding on a claim. `seen` are the runs that show it, among those `tried`.

        `result` says which targets are at fault. `summary` and `figure` are called only if it was seen.
        `denial` is the headline if it was tried and not seen.
        """
        self.not_run.pop(f"The finding {id}", None)  # its cell may have run before
        names = [run.name for run in seen]
        results = [result] if isinstance(result, Result) else list(result or ())
        faults = [fault for each in results for fault in each.at_fault if fault.target in names]
        at_fault = tuple(dict.fromkeys(fault.target for fault in faults))
        live = liveness.of(
            *liveness.sides(seen, tried, at_fault, [each.baseline for each in results]), self.ran
        )
        if seen:
            said = summary() if summary else f"Seen on {words.listing(names)}."
            found = Finding(
                id, claim, "reproduced", said, figure(), blame_for(faults) or blame, at_fault, **live
            )
            found.project = project_of(faults)
            if faults and found.live is not False:  # a notebook that has tested a way round puts that here
                found.fix = f"Report it to {found.project or words.listing(at_fault)}, with its script."
            showing = [each for each in results if any(run in each.runs for run in seen)]
            if showing and all(each.is_blameless and not each.failed for each in showing):
                found.whose, found.blame = "nobody", "Nobody"
            return self._kept(found)
        ran = [run for run in tried if run.outcome.ok]
        # A release that could not run may be the one with the bug. Its CPU row, if tried, speaks for it.
        covered = {run.outcome.target for run in ran}
        missing = [
            run.outcome
            for run in tried
            if run.outcome.status not in ("ok", "unsupported") and run.outcome.target.on("cpu") not in covered
        ]
        if ran and not missing:
            unseen = f"Not seen on {words.listing(run.name for run in ran)}, with these inputs."
            return self._kept(
                Finding(id, claim, "not_reproduced", f"{unseen} {otherwise}".strip(), denial=denial, **live)
            )
        gaps = missing or [run.outcome for run in tried]
        why = f"it needs {needs}"
        if gaps:
            error = shorten(gaps[0].detail, _LONGEST_ERROR).rstrip(".,")
            why = f"{gaps[0].target}: {gaps[0].status}: {error}"
        self.not_run[f"The finding {id}"] = why
        return self._kept(Finding(id, claim, "not_run", f"Not run: {why}. {otherwise}".strip(), **live))

    def _kept(self, finding: Finding) -> Finding:
        self.findings[finding.id] = finding
        return finding

    def snippet(self, case: Case, seen: Sequence[Run]) -> Block | None:
        """Plain code that runs a small case on the last target that has a bug, with what it printed."""
        if not seen:
            return None
        targets = [run.outcome.target for run in seen]
        target = next((each for each in reversed(targets) if each.device == "cpu"), targets[-1])
        outcome = self.run(case, target)
        # A backward pass that fails leaves no outputs, whose shapes the script needs.
        like = outcome if outcome.ok else api.run(replace(case, grad=()), target, self.timeout)
        case = case if like.ok else replace(case, grad=())  # it fails before any backward pass
        side = reproduction.alone(case, outcome, like, self.timeout)
        doubt = [] if side.confirmed else ["Not confirmed: this script did not give what opdiff's run gave."]
        printed = [(str(target), side.transcript.text)]
        # A runtime may be in another environment than the framework, which only the whole script allows for.
        code = side.source if backends.route_of(target).export else side.code
        return Block(
            f"To reproduce: {case.title}".removesuffix(": "), remarks=doubt, code=code, printed=printed
        )

    @property
    def releases(self) -> Sequence[str]:
        """The releases of Paddle that the `releases` parameter asks for, the oldest first."""
        chosen = self.parameters.get("releases", [])
        if chosen == ["all"]:
            return index.releases("paddle")
        return history.sort_releases(chosen) if chosen else []

    def history(self, *cases: Case, of: str = "paddle", against: str | Target | None = None) -> None:
        """Show the timeline over the `releases` parameter, and a folded table for each case."""
        try:
            if not self.releases:
                raise Unavailable("the 'releases' parameter is empty; the history profile fills it")
            found = history.trace(
                cases, of, str(against or self.baseline(cases[0])), self.releases, False, self.timeout
            )
        except Unavailable as reason:
            self.not_run["The history over releases"] = str(reason)
            return display(remark(f"History was not run: {reason}."))
        histories = [History(**vars(each)) for each in found]
        for diagnosis in (diagnosis for each in histories for diagnosis in each.diagnoses.values()):
            self._record.add(diagnosis.runs[1].outcome)
        display(histories[0].timeline(*histories[1:]), *(each._table().fold() for each in histories))

    def finish(self) -> None:
        """Show what ran, with which parameters, and what did not."""
        if self.parameters.get("gpu") == "require":
            self._record.require_gpu()
        display({MIME_TYPE: {"title": self.title}}, raw=True)
        display(*self._record.tables(self.parameters))
