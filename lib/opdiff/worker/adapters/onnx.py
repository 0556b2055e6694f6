"""ONNX Runtime."""

import onnxruntime

from ..job import Answer, Job
from .base import Adapter


class OnnxRuntime(Adapter):
    version = onnxruntime.__version__
    package, wheel = onnxruntime, "onnxruntime*"

    def reset(self, job: Job) -> None:
        onnxruntime.set_seed(job.seed)

    def inferred(self, answer: Answer, variables: dict) -> Answer:
        provider = variables["model"].get_providers()[0]
        return answer._replace(device=provider.replace("ExecutionProvider", "").lower())


ADAPTER = OnnxRuntime
