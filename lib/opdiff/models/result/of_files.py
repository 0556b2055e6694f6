"""The hints, fixes and notes for a model against a saved file, and for the runtimes that run such files."""

import json
from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...analysis.facts.reasons import Reason
from ...core.words import listing, number
from . import fixes
from .fixes import Fix
from .hints import Hint
from .survey import abridged, title

# What a runtime does


@dataclass(frozen=True)
class DisableOptimiser(Fix):
    name: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"pass {voice.code(f'disabled_optimizers={json.dumps([self.name])}')} to InferenceSession"


@dataclass(frozen=True)
class CuredWithoutOptimiser(Hint):
    target: str
    name: str  # of one of ONNX Runtime's graph transformers

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it agrees once {voice.target(self.target)} does without the optimiser {self.name}"

    def fix(self) -> Fix:
        return DisableOptimiser(self.name)


@dataclass(frozen=True)
class ReduceRange(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"quantise again with {voice.code('reduce_range=True')}"


@dataclass(frozen=True)
class InexactProduct(Hint):
    target: str
    error: float  # relative, against integer arithmetic
    is_right_in_7_bits: bool  # with the weights halved, which was tried

    def words(self, voice: Voice = OWN_VOICE) -> str:
        off = f"{voice.target(self.target)} is {number(self.error, 2)} off the exact integer product"
        if not self.is_right_in_7_bits:
            return off
        return f"{off}, and exact with 7-bit weights, so its kernel saturates on this CPU"

    def fix(self) -> Fix | None:
        return ReduceRange() if self.is_right_in_7_bits else None


@dataclass(frozen=True)
class NotTheIntegerResult(Reason):
    error: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its product of integer matrices is {number(self.error, 2)} off the exact one"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return "the exact product, as NumPy computes it from the same integers"


# How a file differs from the model


@dataclass(frozen=True)
class ComputedAs(Hint):
    """Each side's part between the last tensors that are equal and the next ones."""

    actual: tuple[str, ...]  # the file's operators, as source text
    expected: tuple[str, ...]  # the calls, or the other file's operators
    file: str
    model: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = (abridged(each) if each else "nothing" for each in (self.actual, self.expected))
        return f"{self.file} has {actual}, where {self.model} has {expected}"


@dataclass(frozen=True)
class OtherShapeInFile(Hint):
    actual: tuple[int, ...]
    expected: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the file's result has the shape {list(self.actual)}, and the model's {list(self.expected)}"


@dataclass(frozen=True)
class ExportAgain(Fix):
    weights: tuple[str, ...]

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        verb = "is" if len(self.weights) == 1 else "are"
        return f"export again: {listing(map(voice.code, self.weights))} in the file {verb} not the model's"


@dataclass(frozen=True)
class StaleWeights(Hint):
    weights: tuple[str, ...]  # the model's names for them
    error: float  # relative, of the one that differs most

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the file has other values for {listing(self.weights)}, by {number(self.error, 2)}"

    def fix(self) -> Fix:
        return ExportAgain(self.weights)


@dataclass(frozen=True)
class TransposeConstant(Fix):
    constant: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"transpose {voice.code(self.constant)} in the file"


@dataclass(frozen=True)
class TransposedWeight(Hint):
    constant: str  # the file's name for it
    weight: str | None  # the model's, if it has one with these values

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"the file applies {self.weight or self.constant} transposed, and agrees here once that is undone"
        )

    def fix(self) -> Fix:
        return TransposeConstant(self.constant)


@dataclass(frozen=True)
class FoldedOtherwise(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it is folded into the layer before it, with other statistics, weights or epsilon"

    def fix(self) -> Fix:
        return ExportAsItIs()


@dataclass(frozen=True)
class ExportAsItIs(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "export again, from the model and the checkpoint as they are now"


@dataclass(frozen=True)
class SavedInTraining(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it was exported in training mode"

    def fix(self) -> Fix:
        return fixes.CallEval()


@dataclass(frozen=True)
class EvalBeforeComparing(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "call eval() on the model before you compare it with its file"


@dataclass(frozen=True)
class LeftInTraining(Hint):
    kind: str  # the class of the live model's layer

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the model's {self.kind} is in training mode; the search went on in eval mode"

    def fix(self) -> Fix:
        return EvalBeforeComparing()


@dataclass(frozen=True)
class KeepBothBranches(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"write the branch with {voice.code('where')} or {voice.code('cond')}, and export again"


@dataclass(frozen=True)
class BranchNotSaved(Hint):
    source: str  # the line that makes the condition

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"the code branches on a tensor at {self.source}, and the file has no branch: "
            "a trace keeps only the side that its example took"
        )

    def fix(self) -> Fix:
        return KeepBothBranches()


@dataclass(frozen=True)
class KeepTheSizeSymbolic(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "use the size as the tensor gives it, without int() or len(), and export again"


@dataclass(frozen=True)
class SizeSavedAsNumber(Hint):
    expected: int  # the size of a dynamic axis in this run
    actual: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"the call is given {self.expected}, the size of a dynamic axis, and the file holds {self.actual}"
        )

    def fix(self) -> Fix:
        return KeepTheSizeSymbolic()


@dataclass(frozen=True)
class UseExactGelu(Fix):
    by_optimiser: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.by_optimiser:
            return f"optimise the file without {voice.code('enable_gelu_approximation')}"
        return "export again with the exact GELU, or use the tanh approximation on both sides"


@dataclass(frozen=True)
class ApproximateGelu(Hint):
    by_optimiser: bool  # it is ONNX Runtime's FastGelu

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the file's values are those of GELU's tanh approximation"

    def fix(self) -> Fix:
        return UseExactGelu(self.by_optimiser)


@dataclass(frozen=True)
class SomewhereBetween(Hint):
    first: str  # the layers of the first and the last call without a twin
    last: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the search cannot tell where from {title(self.first)} to {title(self.last)} the cause lies"


@dataclass(frozen=True)
class NeverPairedAgain(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "from here on no tensor of the two is equal, whichever is replaced, so the cause may lie later"


# Lower precision


@dataclass(frozen=True)
class LeaveInFloat32(Fix):
    nodes: tuple[str, ...]
    is_quantised: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        argument = "nodes_to_exclude" if self.is_quantised else "node_block_list"
        setting = f"{argument}={json.dumps(list(self.nodes), ensure_ascii=False)}"
        return f"convert again with {voice.code(setting)}"


@dataclass(frozen=True)
class RoundedAway(Hint):
    share: float  # of the input's values that are not zero

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.share:.0%} of its input rounds to zero at the scale that was chosen for int8"


@dataclass(frozen=True)
class OnlyWhenFused(Hint):
    plain: str  # the same runtime without its optimisations
    error: float  # of the layer there

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"its error is only {number(self.error, 2)} on {voice.target(self.plain)}, "
            "so the kernel on integers that it is fused into loses the rest, as one that saturates does"
        )


# Notes


@dataclass(frozen=True)
class PairedByValues(Fact):
    twins: int
    replacements: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The sides were paired by their values. Tensors paired: {self.twins}; "
            f"replacements tried: {self.replacements}."
        )


@dataclass(frozen=True)
class SpeltOtherwise(Fact):
    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = abridged([title(layer) for layer in self.layers])
        return f"The file has other values inside {where}, which changes no output."


@dataclass(frozen=True)
class MoreMayHide(Fact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "No tensors could be paired behind the last place, so more causes may hide there."


@dataclass(frozen=True)
class ErrorAndCosts(Fact):
    error: float  # of the output
    costs: float  # of all narrow layers together
    is_unexplained: bool  # they are less than half of it, and no other cause was found

    def words(self, voice: Voice = OWN_VOICE) -> str:
        both = (
            f"The output's error is {number(self.error, 2)}, "
            f"and the measured costs of the narrow layers add up to {number(self.costs, 2)}."
        )
        return f"{both} That leaves most of it unexplained." if self.is_unexplained else both


@dataclass(frozen=True)
class ErrorToExpect(Fact):
    error: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"With those layers kept, the other costs add up to {number(self.error, 2)}. "
            "That was not run, which takes both sides as files."
        )


@dataclass(frozen=True)
class MayOverflowElsewhere(Fact):
    layers: tuple[str, ...]
    precision: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"Values inside {abridged(self.layers)} are too large for {self.precision}. That does no harm on "
            "this target, but may on one that rounds after every operator, as a GPU does."
        )


@dataclass(frozen=True)
class CostsNotRun(Fact):
    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"No cost is known for {abridged(self.layers)}: the model could not be run on from there."


@dataclass(frozen=True)
class SearchStopped(Fact):
    detail: str  # the error of a part that did not run

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"A part of the model did not run by itself, so places or costs may be missing: {self.detail}"
