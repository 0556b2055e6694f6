"""From one comparison to a checked case. The plainest is tried first, and then ever more literal ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import backends
from ..backends import idioms
from ..core import calls
from ..core.case import Case, call_key
from ..core.errors import InputError
from ..core.outcome import Outcome
from ..core.target import REFERENCE, Target
from ..worker.scripts.record import Failure, Held
from ..worker.tracing import spelling
from ..worker.tracing.trace import NOWHERE
from . import drafts, gradients, notes, outcomes, routes, trees
from .checking import Checker, in_order
from .drafts import CaseDraft, CaseRecipe, Output
from .lineage import dotted, operands, positions, slots
from .results import NUMPY, Finder, ScriptComparison, ScriptResult
from .routes import EAGER
from .sides import Fidelity

_OPTIONS_TRIED = 4  # at most, each with a run of its own


@dataclass(frozen=True)
class CheckedCase:
    case: Case
    targets: list[Target]
    notes: list[notes.Note]


class Attempts:
    """Makes the case of one comparison. Raises InputError if none tells what the script told."""

    def __init__(
        self,
        finder: Finder,
        checker: Checker,
        builds: Mapping[str, Target],
        comparison: ScriptComparison,
        on_gpu: bool,
    ) -> None:
        self.finder, self.lineage, self.routes = finder, finder.lineage, finder.routes
        self.checker, self.builds, self.on_gpu = checker, {**builds, NUMPY: REFERENCE}, on_gpu
        self.comparison = self._baseline_first(comparison)
        first, second = self.comparison.first, self.comparison.second
        self.ways = [finder.way(first, second), *([finder.way(second, first)] if second else [])]
        self.shared = finder.behind(first) & finder.behind(second)
        self.own = finder.behind(self.comparison.sides[-1]) & ~self.shared  # the last side's calls
        # Printed dtypes count where two frameworks or routes were given the same ones.
        is_across = NUMPY not in (way.framework for way in self.ways) and len(set(self.ways)) > 1
        minds_dtypes = is_across and finder.start_dtypes(first) == finder.start_dtypes(second)
        minds_axes = not finder.are_shaped_by_inputs(comparison)
        self.outcome = outcomes.of(
            self.lineage, self.comparison, minds_dtypes or not comparison.is_printed, minds_axes
        )
        self.failures = [self._failure(side) for side in self.comparison.sides]

    def _baseline_first(self, comparison: ScriptComparison) -> ScriptComparison:
        def rank(own: Sequence[ScriptResult], other: Sequence[ScriptResult]) -> tuple[bool, bool, bool, int]:
            way, behind = self.finder.way(own, other), self.finder.behind(own) & ~self.finder.behind(other)
            is_compiled = not any(x.value in ("eager", "aot_eager") for x in self.routes.options(behind))
            place = list(self.builds).index(way.framework)
            return way.framework != NUMPY, way.route != EAGER, is_compiled, place

        first, second = comparison.first, comparison.second
        return comparison.swapped() if second and rank(second, first) < rank(first, second) else comparison

    def _failure(self, results: Sequence[ScriptResult]) -> Failure | None:
        return next(filter(None, (self.lineage.failure(each.use) for each in results)), None)

    def case(self) -> CheckedCase:
        if len(self.ways) > 1 and all(self.failures):
            assert self.failures[0]
            raise trees.refusal(
                self.failures[0].line, f"it fails on both sides; here with {self.failures[0].message}"
            )
        if all(way.framework == NUMPY for way in self.ways):
            raise trees.refusal(self.comparison.line, "no framework has a part in what it compares")
        made, remarks = self._first_that_holds()
        case = made.case
        if self.checker.has_written_files:
            case = self.checker.in_a_folder_of_its_own(case, made.targets[-1:], self.comparison.line)
            remarks.append(notes.InATemporaryFolder())
        remarks += [notes.FailsToo(each.line, each.message) for each in self.failures if each]
        if self.outcome.is_recast or self.outcome.is_reshaped:
            remarks.append(notes.Recast(self.outcome.is_recast, self.outcome.is_reshaped))
        remarks += [notes.GradientsRetaken()] if case.grad else []
        reads_inputs = {bool(case.inputs.keys() & calls.mentioned(each)) for each in case.calls.values()}
        if len(reads_inputs) > 1 or any(x[0].use.held.made_by == NOWHERE for x in self.comparison.sides):
            remarks.append(notes.AgainstConstants())
        return CheckedCase(case, made.targets, [self._told(), *made.notes, *self.outcome.notes, *remarks])

    def _first_that_holds(self) -> tuple[CheckedCase, list[notes.Note]]:
        remarks: list[notes.Note] = []
        if any(way.route != EAGER for way in self.ways):
            try:
                return self._on_routes(), remarks
            except InputError as refusal:
                remarks.append(notes.MoreLiteral("route", str(refusal)))
        try:
            made = self._as_calls(Fidelity())
        except InputError as refusal:
            try:
                made = self._as_calls(Fidelity(is_literal=True))
            except InputError:
                raise refusal from None
            return made, [*remarks, notes.MoreLiteral("everything", str(refusal))]
        if not remarks and any(self._gradients):
            try:
                made = replace(self._with_grad(made.targets, Fidelity()), notes=made.notes)
            except InputError as refusal:
                remarks.append(notes.MoreLiteral("backward", str(refusal)))
        return self._on_devices(made), remarks

    # The script's own calls

    def _as_calls(self, manner: Fidelity) -> CheckedCase:
        """Makes a call of each side, with whatever compiles, exports or differentiates in it."""
        targets = [self.builds[way.framework] for way in self.ways]
        if len(targets) > len(set(targets)):
            targets = [targets[0].calling("first"), targets[1].calling("second")]
        recipe = CaseRecipe(
            dict(zip(map(call_key, targets), self.outcome.outputs, strict=True)), self.shared, manner
        )
        draft = self._draft(recipe)
        for target, outputs in zip(targets, self.outcome.outputs, strict=True):
            self.checker.require(draft.case, target, outputs)
        remarks = [notes.Checked(self.checker.is_exact), *draft.notes, *self._causes(recipe, targets[-1])]
        return CheckedCase(draft.case, targets, remarks)

    def _draft(self, recipe: CaseRecipe) -> CaseDraft:
        self.checker.start()
        draft = drafts.draft(self.routes, recipe)
        return replace(draft, case=replace(draft.case, **self.outcome.tolerance._asdict()))

    def _on_devices(self, made: CheckedCase) -> CheckedCase:
        """Without its devices, a script that compares a CPU with a GPU has the same call twice."""
        case, build = made.case, self.builds[self.ways[-1].framework]
        texts = {trees.shape(case.setups.get(key, ""), call) for key, call in case.calls.items()}
        if not self.on_gpu or len(texts) > 1 or len(case.frameworks) > 1:
            return made
        single = replace(case.for_run(made.targets[0]), part_of=None)
        return CheckedCase(single, [build, build.on("gpu")], made.notes)

    def _causes(self, recipe: CaseRecipe, target: Target) -> list[notes.Note]:
        """Names an option of the script's route, if the sides agree once that option is changed."""
        if not self.outcome.differs or self.failures[0]:
            return []
        for position, arguments, note in list(self._other_options())[:_OPTIONS_TRIED]:
            with suppress(InputError):
                case = drafts.draft(self.routes, replace(recipe, overrides={position: arguments})).case
                if self._agrees_with_the_baseline(self.checker.run(case, target)):
                    return [note]
        return []

    def _other_options(self) -> Iterator[tuple[int, dict[str, Any], notes.Note]]:
        for position in self.routes.steps(self.own):
            call = self.lineage.calls[position]
            if call.name in idioms.LOSSY_DEFAULTS and "2" not in call.arguments:
                name, value, effect = idioms.LOSSY_DEFAULTS[call.name]
                if name not in call.arguments:
                    note = notes.OptionIsTheCause(
                        call.line, call.name, spelling.arguments({name: value}), effect
                    )
                    yield position, {**call.arguments, name: value}, note
        for option in self.routes.options(self.own):
            call = self.lineage.calls[option.position]
            others = {name: x for name, x in call.arguments.items() if name != option.name}
            if option.name in idioms.LOSSY_DEFAULTS.get(call.name, ())[:1]:
                others[option.name] = idioms.LOSSY_DEFAULTS[call.name][1]
            yield option.position, others, self._blame(option)

    def _blame(self, option: routes.Option) -> notes.Note:
        call = self.lineage.calls[option.position]
        is_plain = routes.is_plain(option.value)
        spelt = spelling.arguments({option.name: option.value}) if is_plain else option.name
        return notes.OptionIsTheCause(call.line, dotted(call), spelt)

    def _agrees_with_the_baseline(self, outcome: Outcome) -> bool:
        wanted = [drafts.expected(self.lineage, each) for each in self.outcome.outputs[0]]
        if not outcome.ok or len(given := in_order(outcome)) != len(wanted):
            return False
        # The script's own tolerance says when its author is content.
        limits = (self.outcome.tolerance, outcomes.Stated(**self.comparison.tolerance))
        return any(
            all(outcomes.are_alike(a, b, x) for a, b in zip(wanted, given, strict=True)) for x in limits
        )

    # Routes

    def _on_routes(self) -> CheckedCase:
        """Makes a case of the eager code, whose targets take the script's routes."""
        line, (framework, route) = self.comparison.line, self.ways[-1]
        build = self.builds[framework]
        if route not in (each.name for each in backends.framework(framework).routes):
            raise trees.refusal(line, f"opdiff has no route for {route} in {framework}")
        if self.ways[0].route != EAGER and len(self.ways) > 1 and self.ways[0] != (framework, "compile"):
            raise trees.refusal(line, "neither side is eager")
        targets = [self.builds[self.ways[0].framework], build.via(route)]
        given = self.routes.options(self.own)
        carried = [
            x for x in given if x.name in idioms.ROUTE_OPTIONS.get(route, ()) and routes.is_plain(x.value)
        ]
        for option in given:
            if option.name in idioms.ROUTE_OPTIONS.get(route, ()) and option not in carried:
                raise trees.refusal(line, f"no target has the script's own {option.name}")
        options = {route: spelling.arguments({x.name: x.value for x in carried})} if carried else {}
        if any(self._gradients):
            made = self._with_grad(targets, Fidelity(is_eager=True), options)
        else:
            made = self._forward_on(targets, options)
        remarks = [notes.Checked(self.checker.is_exact), *made.notes]
        if left := [each.name for each in given if each not in carried]:
            remarks.append(notes.OptionsLeft(str(targets[1]), tuple(left)))
        if len(carried) == 1 and self.outcome.differs and not made.case.grad and not self.failures[0]:
            plain = self.checker.run(replace(made.case, route_options={}), targets[1])
            remarks += [self._blame(carried[0])] if self._agrees_with_the_baseline(plain) else []
        return replace(made, notes=remarks)

    def _forward_on(self, targets: list[Target], options: dict[str, str]) -> CheckedCase:
        outputs = self.outcome.outputs
        draft = self._draft(
            CaseRecipe(self._eager_code(targets, outputs), self.shared, Fidelity(is_eager=True))
        )
        case = replace(draft.case, route_options=options, trace_inputs=self._traced_on(draft))
        if len(outputs) == 1 or (self.failures[-1] and self.comparison.is_printed and len(case.calls) == 1):
            # What eager gives for the very call that the route takes is not in the script.
            if not (outcome := self.checker.run(case, targets[0])).ok:
                raise trees.refusal(self.comparison.line, f"its code fails eagerly too: {outcome.detail}")
        else:
            self.checker.require(case, targets[0], outputs[0])
        self.checker.require(case, targets[1], outputs[-1])
        return CheckedCase(case, targets, draft.notes)

    def _eager_code(
        self, targets: Sequence[Target], outputs: Sequence[Sequence[Output]]
    ) -> dict[str, Sequence[Output]]:
        """Chooses the results whose code the case holds: the route's own, if that only wraps a model."""
        keys, route = [each.framework for each in targets], self.ways[-1].route
        if route in (*idioms.WRAPPERS.values(), *idioms.LOADS.values()):
            return dict(zip(keys[-len(outputs) :], outputs, strict=True))
        if len(outputs) == 1 or keys[0] != keys[1]:
            raise trees.refusal(self.comparison.line, f"it has no eager run of that model in {keys[1]}")
        exported = filter(None, (routes.model_of(self.lineage.calls[x]) for x in self.routes.steps(self.own)))
        eager = (
            use.held
            for x in positions(self.finder.behind(self.comparison.first))
            for use in self.lineage.uses(x)
        )
        if not self._builds(map(self.routes.eager_form, exported)) <= self._builds(eager):
            raise trees.refusal(self.comparison.line, "it exports another model than the one that it runs")
        return {keys[0]: outputs[0]}

    def _builds(self, values: Iterable[Held]) -> set[object]:
        """Tells layers apart by how they were built. Whether their weights are the same, the check shows."""
        found: set[object] = set()
        for held in (each for each in values if each.kind == "layer" and each.made_by != NOWHERE):
            call = self.lineage.calls[held.made_by]
            given = tuple(call.inputs[key].identity for key in slots([call.subject, call.arguments]))
            found.add((dotted(call), repr(call.arguments), given, held.access))
        return found

    def _traced_on(self, draft: CaseDraft) -> dict[str, np.ndarray]:
        """Gives the arrays that the script exports on, where those are not the ones that it then runs."""
        steps = (self.lineage.calls[each] for each in self.routes.steps(self.own))
        examples: list[Held] = next(filter(None, map(operands, steps)), [])
        inputs = [each for each in draft.inputs.shared if not each.is_a_weight]
        if len(examples) != len(inputs) or not all(each.tensor for each in examples):
            return {}
        pairs = zip(inputs, map(self.lineage.array, examples), strict=True)
        alike = [
            (x, array) for x, array in pairs if (x.array.dtype, x.array.ndim) == (array.dtype, array.ndim)
        ]
        return {x.name: array for x, array in alike if x.array.tobytes() != array.tobytes()}

    # Gradients

    @property
    def _gradients(self) -> list[gradients.Gradient | None]:
        return [gradients.of(self.lineage, each) for each in self.comparison.sides[-1]]

    def _with_grad(
        self, targets: list[Target], manner: Fidelity, options: Mapping[str, str] = {}
    ) -> CheckedCase:
        """Makes a case whose `grad` replaces the script's backward pass, if it then comes out the same."""
        line = self.comparison.line
        found = [[gradients.of(self.lineage, each) for each in side] for side in self.comparison.sides]
        passes = [[*filter(None, side)] for side in found]
        is_plain = all(len({x.position for x in side}) == 1 for side in passes) and all(
            bool(x) == self.finder.is_a_gradient(result)
            for side, results in zip(found, self.comparison.sides, strict=True)
            for x, result in zip(side, results, strict=True)
        )
        if not is_plain or len({tuple(map(bool, side)) for side in found}) > 1:
            raise trees.refusal(line, "its results are not those of one backward pass on each side")
        if len({side[0].upstream for side in passes}) > 1:
            raise trees.refusal(line, "the two sides give different upstream gradients")
        scalars = [side[0].root for side in passes]
        closings, whole = zip(*(gradients.unreduced(self.lineage, each) for each in scalars), strict=True)
        if len(set(closings)) > 1:
            raise trees.refusal(line, "the two sides end in different reductions")
        forward = [
            [y for y, x in zip(*side, strict=True) if not x]
            for side in zip(self.outcome.outputs, found, strict=True)
        ]
        holders = [[holder for each in side for holder in each.holders] for side in passes]
        compared = {each.use.held.identity for each in forward[0]}
        refusals = []
        for roots in (
            [whole, scalars] if closings[0] and scalars[0].held.identity not in compared else [scalars]
        ):
            is_compared = roots[0].held.identity in compared
            outputs = [
                own if is_compared else [*own, Output(x, line)] for own, x in zip(forward, roots, strict=True)
            ]
            try:
                return self._checked_grad(targets, outputs, holders, replace(manner, has_grad=True), options)
            except InputError as error:
                refusals.append(error)
        raise refusals[0]

    def _checked_grad(
        self,
        targets: list[Target],
        outputs: list[list[Output]],
        holders: list[list[Any]],
        manner: Fidelity,
        options: Mapping[str, str],
    ) -> CheckedCase:
        line, keys = self.comparison.line, [*map(call_key, targets)][-len(outputs) :]
        if not all(backends.route_of(each).gradients for each in targets):
            raise trees.refusal(line, "that route takes no gradients")
        by_key = dict(zip(keys, outputs, strict=True)), dict(zip(keys, holders, strict=True))
        draft = self._draft(CaseRecipe(by_key[0], self.shared, manner, by_key[1]))
        case = replace(draft.case, route_options=options)
        sides = zip(targets[-len(outputs) :], outputs, self.failures, strict=True)
        runs = [self.checker.require(case, *side) for side in sides]
        if len(runs) > 1 and not any(self.failures):
            is_gradient = [bool(each) for each in self._gradients]
            for of_gradients in (False, True):
                script = any(
                    x
                    for x, kind in zip(self.outcome.differing, is_gradient, strict=True)
                    if kind == of_gradients
                )
                names = [name for name in runs[0].tensors if name.is_gradient == of_gradients]
                alike = (outcomes.are_alike(runs[0][x], runs[1][x], self.outcome.tolerance) for x in names)
                if script == all(alike):
                    what = (
                        "gradients come out otherwise"
                        if of_gradients
                        else "outputs differ, which it does not compare"
                    )
                    raise trees.refusal(line, f"with `grad`, the {what}")
        return CheckedCase(case, targets, draft.notes)

    # Words

    def _told(self) -> notes.Note:
        first, *second = (tuple(map(self._name, side)) for side in self.comparison.sides)
        if not second:
            return notes.OneWay(self.comparison.line, first)
        return notes.WhatWasCompared(
            self.comparison.line,
            first,
            second[0],
            self.comparison.is_printed,
            self.outcome.differs,
            self.outcome.stricter,
        )

    def _name(self, result: ScriptResult) -> str:
        names, held = self.lineage.trace.names, result.use.held
        if name := names.get(result.seen.identity) or names.get(held.identity):
            return name
        if held.made_by == NOWHERE:
            return "constants"
        call = self.lineage.calls[held.made_by]
        if held.is_weight and (layer := names.get(call.outputs[0].identity)):
            return layer + held.access
        if call.form == "operator":
            return f"the expression at line {call.line}"
        subject = call.inputs.get("subject")
        owner = names.get(subject.identity, "") if subject else ""
        function = owner if call.form == "call" and owner else ".".join(filter(None, [owner, dotted(call)]))
        function = function or "a layer's result"
        return f"{function}{held.access} (line {call.line})"
