"""Tell a script's own mistakes, for which it is refused, from a framework's failures, which are results."""

from collections.abc import Iterator, Sequence

from ..core.errors import InputError
from ..worker.scripts.record import CALL_LIMIT, STORED_LIMIT, Failure
from . import notes, trees
from .lineage import has, positions, slots
from .results import NUMPY, Finder, ScriptComparison
from .rewriting import RewrittenScript
from .routes import EAGER

_NEVER_THE_FRAMEWORKS = ("NameError", "UnboundLocalError", "ModuleNotFoundError", "FileNotFoundError")


def require_sound(
    program: RewrittenScript, finder: Finder, comparisons: Sequence[ScriptComparison]
) -> list[notes.Note]:
    """Raises InputError for a mistake, or for a script without results. Notes any other early end."""
    trace, ending = finder.lineage.trace, finder.lineage.trace.ending
    if ending and ending.exception == "TooLong":
        advice = "move its longest loop into a function that only computes"
        raise trees.refusal(
            ending.line,
            f"by here it has made {CALL_LIMIT:,} calls, or {STORED_LIMIT >> 30} GiB of tensors; {advice}",
        )
    failed = [call for call in trace.calls if call.failure and call.form != "import"]
    for mistake in _mistakes(finder):
        raise _quoted(mistake)
    # Once a side has failed, the script may well miss the variable that it would have set.
    is_meant = ending and (failed or ending.exception == "AssertionError" or program.raises_at(ending.line))
    own = [*([] if failed else trace.mistakes), *([ending] if ending and not is_meant else [])]
    if own or not comparisons or _needs_an_absent_module(finder):
        absent = [call.failure for call in trace.calls if call.form == "import" and call.failure]
        for failure in filter(None, [*own, *absent, *(call.failure for call in failed), ending]):
            raise _quoted(failure, absent[0] if absent and absent[0] != failure else None)
        raise trees.refusal(program.written.body[-1].lineno, "by here no framework has computed a result")
    _require_its_route(finder, comparisons)
    compared = finder.comparing | finder.behind(
        [x for each in comparisons for side in each.sides for x in side]
    )
    apart = [x.failure for at, x in enumerate(trace.calls) if x.form != "import" and not has(compared, at)]
    remarks: list[notes.Note] = [notes.FailsAside(x.line, x.message) for x in dict.fromkeys(apart) if x]
    return [*remarks, notes.EndsEarly(ending.line, ending.message)] if ending else remarks


def _require_its_route(finder: Finder, comparisons: Sequence[ScriptComparison]) -> None:
    """A script that compiles or exports is about that, unless it compares two frameworks."""
    ways = {finder.way(side) for each in comparisons for side in each.sides}
    if finder.routes.calls and len(ways) == 1 and ways.pop().route == EAGER:
        line = finder.calls[max(positions(finder.routes.calls))].line
        advice = "return that result, and compare or print it outside the model"
        raise trees.refusal(line, f"no result of what it compiles or exports here is looked at; {advice}")


def _mistakes(finder: Finder) -> Iterator[Failure]:
    lineage = finder.lineage
    for position, call in enumerate(lineage.calls):
        if not call.failure or call.form == "import" or has(finder.comparing, position):
            continue
        is_on_a_route = finder.routes.taken(lineage.before(position)) != EAGER
        is_own = (lineage.framework(call) or NUMPY) == NUMPY and call.failure.exception != "AssertionError"
        is_missing = call.failure.exception in _NEVER_THE_FRAMEWORKS[2:]
        is_undefined = call.failure.exception in _NEVER_THE_FRAMEWORKS
        if is_missing or (not is_on_a_route and (is_undefined or is_own or call.failure.is_misspelt)):
            yield call.failure


def _needs_an_absent_module(finder: Finder) -> bool:
    """Whether something that comes from a missing module is printed, or compared with a result."""
    calls = finder.lineage.calls
    for call in calls:
        given = [call.inputs[key] for key in slots(call.arguments)]
        if any(each.kind == "failed" and calls[each.made_by].form == "import" for each in given):
            return True
    return False


def _quoted(failure: Failure, absent: Failure | None = None) -> InputError:
    """An import that failed earlier may be the cause."""
    earlier = f" (and at line {absent.line}: {absent.message})" if absent else ""
    return trees.refusal(failure.line, f"the script itself fails here: {failure.message}{earlier}")
