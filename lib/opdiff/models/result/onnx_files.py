"""The hints and fixes that only an ONNX file can have."""

from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Voice
from .fixes import Fix
from .hints import Hint

OLDEST_OPSET = 7  # for which ONNX Runtime promises kernels


@dataclass(frozen=True)
class RaiseOpset(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        converter = voice.code("onnx.version_converter")
        return f"export it again at opset {OLDEST_OPSET} or later, or convert the file with {converter}"


@dataclass(frozen=True)
class OpsetTooOld(Hint):
    opset: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the file has opset {self.opset}, and ONNX Runtime supports {OLDEST_OPSET} and later"

    def fix(self) -> Fix:
        return RaiseOpset()
