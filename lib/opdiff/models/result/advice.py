"""What a report says of a place beside its hints: whose it is, and what to do where no hint knows a cure."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Voice
from ...backends import paddle, projects
from ...core.target import Target
from ...core.vocabulary import Whose
from . import fixes, hints, narrowing, of_files
from .fixes import Fix
from .survey import Place, Survey

_WITHOUT_ONEDNN = "predictor-plain"
# What every correct implementation does in that precision, or on such an input.
_NOBODYS = (
    hints.RoundsDifferently,
    hints.UnstableResult,
    narrowing.Narrowed,
    narrowing.RoundingAddsUp,
    of_files.RoundedAway,
    of_files.LeaveInFloat32,
)
# These get round what a runtime does, so they show no mistake of the user's.
_WORKAROUNDS = (fixes.DeletePass, of_files.DisableOptimiser, of_files.ReduceRange, of_files.UseExactGelu)


@dataclass(frozen=True)
class MatchTheCall(Fix):
    actual: str
    expected: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"replace {voice.code(self.actual)} with what computes the baseline's {voice.code(self.expected)}"
        )


@dataclass(frozen=True)
class AddTheCall(Fix):
    expected: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"add what computes the baseline's {voice.code(self.expected)}"


@dataclass(frozen=True)
class SwitchOffOnednn(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"call {voice.code('config.disable_mkldnn()')}, with which the whole model agrees"


@dataclass(frozen=True)
class UseAnotherTarget(Fix):
    target: str
    mode: str  # what the framework's own users call its route

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"use {self.mode} ({voice.target(self.target)}), which agrees"


@dataclass(frozen=True)
class ReportTheBug(Fix):
    project: str
    has_script: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"report it to {self.project}{', with the script below' if self.has_script else ''}"


def whose(place: Place) -> Whose:
    """Says who has to act on a place. It is the user's only if something in their code or data shows that."""
    if place.blamed:
        return "framework"
    if any(isinstance(each, _NOBODYS) for each in (*place.causes, place.fix)):
        return "nobody"
    has_cure = place.fix is not None and not isinstance(place.fix, _WORKAROUNDS)
    kinds = set(map(type, place.causes))
    is_traced_wrongly = hints.InItsTracing in kinds and not stops(place)
    is_users = place.is_users or has_cure or is_traced_wrongly or hints.OtherCall in kinds
    return "user" if is_users else "undecided"


def stops(place: Place) -> hints.HowItStops | None:
    """Says how a side stops at this place, or gives None if both give a result."""
    return next((cause.how for cause in place.causes if isinstance(cause, hints.Stops)), None)


def side_that_stops(survey: Survey, place: Place) -> int:
    """Gives 0 if it is the baseline that stops at this place, and else 1."""
    baseline, other = (
        {target, f"{model} on {target}"} for model, target in zip(survey.models, survey.targets, strict=True)
    )
    sides = (cause.side for cause in place.causes if isinstance(cause, hints.SideStops))
    return 0 if next(sides, None) in baseline - other else 1


def varies(place: Place) -> bool:
    """Whether the result at this place was seen to change from run to run."""
    changing = (hints.OtherAnswerAgain, hints.OtherAnswerEachExport)
    return any(isinstance(cause, changing) for cause in place.causes)


def stops_the_route(survey: Survey) -> bool:
    """Whether the other side gives no result for the whole model."""
    return survey.error is None and any(stops(x) and side_that_stops(survey, x) for x in survey.places)


def way_round(failing: Sequence[Target], sound: Sequence[Target]) -> Fix | None:
    """Gives the smallest change that leads from these targets to one on which the whole model agreed."""
    if all(each.route in paddle.ONEDNN and each.via(_WITHOUT_ONEDNN) in sound for each in failing):
        return SwitchOffOnednn()
    # By default the routes begin with those nearest to eager mode, and the last is the one to deploy.
    return UseAnotherTarget(str(sound[-1]), projects.mode(sound[-1]).replace("`", "")) if sound else None


def what_to_change(
    place: Place, otherwise: Fix | None = None, tell: str = "", has_script: bool = False
) -> str:
    """Gives the place's fix, or else the next best step, in words. It is empty if none is known.

    `otherwise` gets round a cause that is not the user's, and `tell` is who should hear of it.
    """
    step = place.fix or _for_a_call(place) or (otherwise if whose(place) != "user" else None)
    report = ReportTheBug(tell, has_script) if tell else None
    return " ".join(each.words() for each in (step, report) if each)


def _for_a_call(place: Place) -> Fix | None:
    """A call that is not the baseline's has no cure that could be pasted in, but it shows what to match."""
    if whose(place) != "user" or any(isinstance(cause, hints.MayLieLater) for cause in place.causes):
        return None
    for cause in place.causes:
        if isinstance(cause, hints.OtherCall):
            return MatchTheCall(cause.actual, cause.expected)
        if isinstance(cause, hints.MissingCall):
            return AddTheCall(cause.call)
    return None
