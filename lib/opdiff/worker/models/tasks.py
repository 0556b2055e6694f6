"""The steps that the host can ask of one side of a comparison.

Each leaves what it measured in the store, and returns a small answer of plain data.
"""

from __future__ import annotations

import gc
import importlib
import math
from functools import partial
from typing import Any, Callable, NamedTuple

from .. import failures, steps
from ..adapters.base import Adapter
from ..job import Job
from ..packing import packable, unpacked
from ..tracing.store import Store
from ..tracing.trace import Trace
from . import copying, narrow
from .running import loading, untouched
from .running.subject import Manner, Subject
from .search import comparison, pairing
from .search.gaps import Gap, GapKey, Problem
from .search.plan import Plan
from .search.replay import Replay
from .search.watch import BaselineWatch

# By the store's folder and the side. A process serves one side of one comparison, and builds its model once.
_built: dict[tuple[str, int], Subject] = {}


@packable
class SearchReport(NamedTuple):
    """What `compare` leaves in the store for one direction. The host reads it into `Measurements`."""

    trace: Trace  # the other model's, from the last replay
    wide: bool  # whether that was in float64
    why_not_wide: Problem | None
    untraced: Problem | None
    pairs: dict[int, tuple[int, str]]
    gaps: list[Gap]
    suspects: list[Gap]
    imprecise: list[GapKey]
    local: dict[GapKey, Gap]
    accumulated: dict[GapKey, Gap]


def trace_name(wide: bool, backward: bool) -> str:
    """The name under which the store holds one of the baseline's traces."""
    return f"baseline-{'wide' if wide else 'plain'}-{'backward' if backward else 'forward'}"


def in_worker(
    adapter: Adapter, job: Job, builder: list, inputs: dict, folder: str, side: int, **asked: Any
) -> dict:
    """Take a step on a model that this worker builds from its file."""
    store = _built[folder, side].store if (folder, side) in _built else Store(folder, side)

    def subject() -> Subject:
        if (folder, side) not in _built:
            steps.begin(adapter, job)
            gc.freeze()  # a collection would touch, and so copy, every page that the fork shares
            with adapter.building_on_cpu():
                model, building = loading.build(adapter, loading.Builder(*builder))
            _built[folder, side] = Subject(adapter, model, inputs, store, building)
        return _built[folder, side]

    return answered(subject, store, partial(_take, **asked))


def on_model(adapter: Adapter, model: Any, inputs: dict, store: Store, **asked: Any) -> dict:
    """Take a step on a model object that lives in this process."""
    return answered(partial(Subject, adapter, model, inputs, store), store, partial(_take, **asked))


def _take(subject: Subject, step: str, manner: list, **arguments: Any) -> dict:
    subject.adopt(Manner(*manner))
    module, _, name = step.rpartition(".")  # a step that another module has is named with that
    take = getattr(importlib.import_module(f"{__package__}.{module}"), name) if module else _STEPS[step]
    return {**take(subject, **arguments), "version": subject.adapter.version}


def answered(make: Callable[[], Subject], store: Store, work: Callable[[Subject], dict]) -> dict:
    """Do some work on a model, and turn any failure into an answer.

    In such an answer, `bad` is the user's mistake, `full` a failed write, and `failed` any other failure.
    """
    subject = None
    try:
        subject = make()
        answer = work(subject)
    except loading.BadModel as error:
        answer = {"bad": str(error)}
    except (Exception, SystemExit) as error:
        answer = {"failed": loading.describe(subject.adapter, error) if subject else failures.describe(error)}
    # The user's code, or the framework, may have caught that error or turned it into another.
    return {"full": store.failure} if store.failure else answer


def run(subject: Subject, name: str, wide: bool, flows: list[str] | None, twice: bool | None) -> dict:
    """Run the model untouched, and store the run under `name`. The first run stores its inventory too."""
    if not wide and flows is None and not subject.manner.is_unrounded:
        subject.store.write(f"inventory-{subject.store.side}", untouched.inventory(subject))
    subject.wide = wide
    subject.store.note_whereabouts("untouched")
    subject.store.write(name, untouched.run(subject, flows, twice))
    return {}


def nudge(subject: Subject, name: str, **arguments: Any) -> dict:
    """Store under `name` how far a nudge of the weights and the inputs moves each result."""
    subject.store.write(name, untouched.nudged(subject, **arguments))
    return {}


def functions(subject: Subject, wide: bool) -> dict:
    """The names of the functions that the model calls, and the dtypes of their results."""
    subject.wide = wide
    names, dtypes = untouched.functions(subject)
    return {"names": names, "dtypes": dtypes}


def trace(subject: Subject, wide: bool, backward: bool, traced: bool, flows: list[str]) -> dict:
    """Store what goes into and comes out of each of the baseline's layers, and with `traced` its functions.

    If the model runs only without that, the answer holds its error under `untraced`.
    """
    subject.wide = wide

    def write(traced: bool) -> None:
        subject.store.write(trace_name(wide, backward), BaselineWatch(subject, backward, traced, flows).run())

    try:
        write(traced)
    except (Exception, SystemExit) as error:
        if not traced:
            raise
        write(False)
        return {"untraced": loading.describe(subject.adapter, error)}
    return {}


def compare(
    subject: Subject, plan: dict, given: dict[str, str], searches: list[bool], has_failed: list[bool]
) -> dict:
    """Replay the model against the baseline's traces, and store a SearchReport for each direction.

    `searches` says for each direction whether to look for places, or only to measure each layer's error.
    `has_failed` says for each whether the model raised or crashed when it was left alone.
    """
    store = subject.store
    traces = {wide: store.read(trace_name(wide, False)) for wide in (False, True)}
    proposals = pairing.propose(traces[False].layers, subject.described, given)
    start = Plan(proposals, [path for path, other in given.items() if not other], **unpacked(plan))
    if searches[0]:
        forward = comparison.search(subject, traces, start, False, has_failed[0])
    else:
        forward = comparison.survey(subject, traces[False], _for_a_survey(subject, start), False)

    plain = forward.plain
    pairs = {
        plain.calls[n].key: plain.baseline.layer_calls[counterpart].key
        for n, (counterpart, _) in plain.pairs.items()
    }
    left_to_itself = Replay(subject, traces[False], start._replace(pairs=pairs))
    left_to_itself.run()
    store.write("forward", _report(forward)._replace(accumulated=_by_key(left_to_itself)))

    traces = {wide: store.read(trace_name(wide, True)) for wide in (False, True)}
    if traces[False] and not any(x.has_failed for x in forward.suspects):
        settled = forward.final.settled._replace(detailed=False, keeps=(), patches=False)
        if searches[1]:
            backward = comparison.search(subject, traces, settled, True, has_failed[1])
        else:
            backward = comparison.survey(subject, traces[False], _for_a_survey(subject, settled), True)
        store.write("backward", _report(backward))
    return {"patches": [[*plain.calls[n].key, each] for n, each in plain.patches.items()]}


def _for_a_survey(subject: Subject, plan: Plan) -> Plan:
    """A survey replaces only rounding, and a narrow model's is far larger than the baseline's dtype says."""
    return plan._replace(ceiling=math.inf) if subject.manner.is_narrow else plan


def _by_key(replay: Replay) -> dict[GapKey, Gap]:
    return {replay.key(gap): gap for gap in replay.gaps}


def _report(examined: comparison.Examined) -> SearchReport:
    final, plain = examined.final, examined.plain
    return SearchReport(
        final.trace,
        wide=final.phase == "wide",
        why_not_wide=examined.why_not_wide,
        untraced=examined.untraced,
        pairs=final.pairs,
        gaps=final.gaps,
        suspects=list(examined.suspects),
        imprecise=[plain.key(gap) for gap in examined.imprecise],
        local=_by_key(plain),
        accumulated={},
    )


_STEPS: dict[str, Callable[..., dict]] = {
    x.__name__: x for x in (run, nudge, functions, trace, compare, *copying.STEPS, *narrow.STEPS)
}
