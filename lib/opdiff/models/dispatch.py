"""Choose the method that suits the models and their targets."""

from ..core.errors import InputError
from ..core.target import REFERENCE
from .request.given import Request
from .result.located import Located


def run(request: Request) -> Located:
    """Compare two eager models, a model and a saved file, or one model on two targets."""
    saved = [model for model in (request.baseline, request.other) if model.saved]
    routed = [target for target in request.targets if target.route != "eager"]
    if request.copies_weights and (saved or routed or request.other is request.baseline):
        raise InputError("--copy-weights needs two models that are given as code, on eager targets")
    if request.trace_inputs and (saved or not routed):
        raise InputError(
            "--trace-input needs a model's code, and a target that exports it, such as torch:onnx"
        )
    if not saved and not routed:
        from . import eager

        return eager.compare(request)

    if any(target.framework == REFERENCE.framework for target in request.targets):
        raise InputError("the target 'reference' cannot run a model")
    is_one = request.other is request.baseline or request.other.label == request.baseline.label
    if saved and not is_one:
        from .pairing import compare as with_a_file

        return with_a_file.compare(request)
    if not is_one:
        raise InputError(f"target '{routed[0]}': two models are compared eagerly; give one to test a route")
    if any(request.pairs.values()) or (saved and request.pairs):
        raise InputError("pairs: one model on two routes has nothing to pair")
    from .exports import live
    from .exports import saved as from_files

    return from_files.compare(request) if saved else live.compare(request)
