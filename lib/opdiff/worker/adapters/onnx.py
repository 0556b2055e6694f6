"""ONNX Runtime."""

import onnxruntime

from ..job import Job, JobResult
from .runtime import RuntimeAdapter


class OnnxRuntime(RuntimeAdapter):
    version = onnxruntime.__version__
    package, wheel = onnxruntime, "onnxruntime*"

    def reset(self, job: Job) -> None:
        onnxruntime.set_seed(job.seed)

    def inferred(self, answer: JobResult, variables: dict) -> JobResult:
        provider = variables["model"].get_providers()[0]
        return answer._replace(device=provider.replace("ExecutionProvider", "").lower())


ADAPTER = OnnxRuntime
