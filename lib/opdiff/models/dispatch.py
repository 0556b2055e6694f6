"""Choose the method that suits the models and their targets."""

from .. import backends
from ..core.errors import InputError
from .request.given import Request
from .result.located import Located


def run(request: Request) -> Located:
    """Compare two eager models, one live model on two routes, or one saved model on two targets."""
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

    is_one = request.other is request.baseline or request.other.label == request.baseline.label
    if saved and not is_one:
        raise InputError(f"{saved[0].label}: a saved model is compared with itself; give it alone")
    if not is_one:
        raise InputError(f"target '{routed[0]}': two models are compared eagerly; give one to test a route")
    if any(target.framework not in backends.installable() for target in request.targets):
        raise InputError("the target 'reference' cannot run a model")
    if any(request.pairs.values()) or (saved and request.pairs):
        raise InputError("pairs: one model on two routes has nothing to pair")
    from .exports import live
    from .exports import saved as from_files

    return from_files.compare(request) if saved else live.compare(request)
