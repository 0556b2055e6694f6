"""Run a recorded call again: a rebuilt model in its framework, or a saved one in its runtime."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ..backends.targets import parse_target
from ..core import words
from ..core.errors import InputError
from ..core.target import Target
from ..execution import runner
from ..formats.saved import files as saved_files
from ..formats.saved.graph import SavedModel
from ..models.exports import saved
from ..models.exports.cuts import SavedProgram
from ..models.exports.program import Bench
from ..models.request.given import Model
from ..worker import measure
from ..worker.measure import limits
from ..worker.models.running.loading import Builder
from ..worker.models.search.layouts import Layout
from ..worker.recording import allowed
from .facts import why_untraced
from .recording import Call

Arrays = Mapping[str, np.ndarray]

# For a saved model, by the module that ran it: the usual target, and the one that optimises least.
_RUNNERS = {
    "onnxruntime": ("onnxruntime", "onnxruntime:plain"),
    "openvino": ("openvino", "openvino"),
    "paddle": ("paddle:predictor", "paddle:predictor-plain"),
}


class NotReplayed(Exception):
    """A call cannot be run again. The message is the reason, as a clause."""


@dataclass
class Replays:
    folder: Path  # for the saved models' files
    timeout: float
    chosen: Sequence[Target] = ()  # the user's builds, to use in place of the default ones
    _saved: dict[str, Path] = field(default_factory=dict)

    def target(self, call: Call, is_plain: bool = True) -> Target:
        framework = call.origin.framework
        if framework not in (_RUNNERS if is_saved(call) else allowed.FRAMEWORKS):
            raise NotReplayed(f"opdiff cannot run {framework}")
        usual = parse_target(_RUNNERS[framework][is_plain] if is_saved(call) else framework, for_files=True)
        own = next((each for each in self.chosen if each.framework == framework), None)
        return own.via(usual.route) if own else usual

    def model(
        self,
        call: Call,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        layouts: Mapping[str, Layout],
        drops: bool = True,
    ) -> Model:
        """For `locate`. The arguments are those of `worker.recording.rebuilt.model`."""
        label = f"{call.about.name} in {call.recording.label}"
        if is_saved(call):
            return Model(label, saved=self._path(call))
        _require_a_trace(call)
        as_lists = {name: [list(part) for part in layout] for name, layout in layouts.items()}
        arguments = repr(
            (str(call.recording.path), call.position, dict(inputs), dict(outputs), as_lists, drops)
        )
        return Model(
            label, Builder("model", module="opdiff_worker.recording.rebuilt", arguments=f"*{arguments}")
        )

    def outputs(self, call: Call, nudge: float = 0.0, seed: int = 0) -> dict[str, np.ndarray]:
        """On its recorded inputs. A nudge moves those, and the weights, by that share."""
        target = self.target(call)
        if is_saved(call):
            return self._of_saved(call, target, nudge, seed)
        _require_a_trace(call)
        arguments = {"path": str(call.recording.path), "position": call.position}
        reply = runner.ask(target, "recording.audit.run", self.timeout, nudge=nudge, seed=seed, **arguments)
        if reply.status != "ok":
            raise NotReplayed(f"it does not run again on {target}: {reply.detail}")
        return reply.value

    def gradients(self, call: Call, sent: Arrays) -> dict[str, np.ndarray]:
        """Those that its parameters get, by path, if its outputs are sent these. It keeps its own draws."""
        _require_a_trace(call)
        target, arguments = self.target(call), {"path": str(call.recording.path), "position": call.position}
        reply = runner.ask(
            target, "recording.training_tasks.gradients", self.timeout, sent=dict(sent), **arguments
        )
        if reply.status != "ok":
            raise NotReplayed(f"it does not run backward again on {target}: {reply.detail}")
        return reply.value

    def is_rounding(
        self, call: Call, outputs: Mapping[str, tuple[np.ndarray, np.ndarray]], precision: str
    ) -> bool:
        """Whether a nudge moves this call's outputs as far as these pairs, by its keys, are apart."""
        runs: list[dict[str, np.ndarray]] = []
        ends_flat = measure.saturates(self._last_step(call))

        def nudged(key: str, side: int, size: float) -> Iterator[np.ndarray]:
            runs[:] = runs or [self.outputs(call)]
            for seed in range(1, limits.DRAWS + 1):
                runs.extend([self.outputs(call, size, seed)] if seed == len(runs) else [])
                yield np.abs(runs[seed][key].astype(float) - runs[0][key])

        for key, (y, x) in outputs.items():
            if y.size != x.size:
                return False
            is_fraction = bool(limits.precision_of(y.dtype))
            tails = measure.saturation_error(np.ones(1), precision) if ends_flat and is_fraction else 0.0
            reruns = measure.Reruns((precision, precision), nudged=partial(nudged, key), tails=tails)
            tolerance = measure.Tolerance.of(precision if is_fraction else y.dtype, atol=0)
            if measure.judge(y, x, tolerance, reruns).kind == "value":
                return False
        return True

    def _last_step(self, call: Call) -> str:
        if is_saved(call):
            return "".join(each.kind for each in saved_files.read(self._path(call)).operators[-1:])
        return "".join(each.name for each in trace.function_calls[-1:]) if (trace := call.trace) else ""

    def _of_saved(self, call: Call, target: Target, nudge: float, seed: int) -> dict[str, np.ndarray]:
        try:
            model = saved_files.read(self._path(call))
            inputs = saved.bound(model, call.inputs())
            program = SavedProgram(Bench((target, target), self.timeout, []), model, inputs)
        except InputError as error:
            raise NotReplayed(self.without_folder(str(error))) from None
        if not (results := program.nudged(program.all, inputs, 0, nudge, seed) if nudge else []):
            if not (outcome := program.run(program.all, target, inputs)).ok:
                raise NotReplayed(f"it does not run again on {target}: {outcome.detail}")
            results = list(outcome.outputs.values())
        by_name = dict(zip(map(model.name, model.outputs), results, strict=False))
        keys = call.about.outputs  # a program may ask for only some of them
        return {key: by_name.get(key, y) for key, y in zip(keys, results, strict=False)}

    def without_folder(self, message: str) -> str:
        """An error's message names the copy of a saved model, which is gone when the user reads it."""
        return re.sub(rf"{re.escape(str(self.folder))}/\d+/", "", message)

    def _path(self, call: Call) -> Path:
        digests = call.about.files
        if not digests:
            raise NotReplayed(why_untraced("runtime"))
        if (key := json.dumps(digests)) not in self._saved:
            folder = self.folder / str(len(list(self.folder.iterdir())))
            for name, digest in digests.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with call.recording.reading(), (folder / name).open("wb") as file:
                    call.recording.file.copy_file(digest, file)
            path = folder / next(iter(digests))
            try:
                _require_only_arithmetic(saved_files.read(path))
            except InputError as error:
                raise NotReplayed(self.without_folder(str(error))) from None
            self._saved[key] = path
        return self._saved[key]


def is_saved(call: Call) -> bool:
    return call.about.untraced == "runtime"


def _require_a_trace(call: Call) -> None:
    if call.about.untraced:
        raise NotReplayed(f"in {call.recording.label}, {why_untraced(call.about.untraced)}")


def _require_only_arithmetic(model: SavedModel) -> None:
    """Paddle has operators that read and write files. ONNX and OpenVINO have none."""
    listed = allowed.listed("paddle operators")
    if unlisted := [kind for kind in model.paddle_operators() if kind.rstrip("_") not in listed]:
        raise NotReplayed(f"it has {words.listing(unlisted)}, which a replay may not run")
