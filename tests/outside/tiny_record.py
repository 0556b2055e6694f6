"""All that opdiff needs to know of `tiny` from outside. An entry point names it."""

from pathlib import Path

from opdiff.backends.base import Framework, Idioms, Project

FRAMEWORK = Framework(
    name="tiny",
    title="Tiny",
    module="tiny",
    adapter=Path(__file__).with_name("tiny_adapter.py"),
    project=Project("Tiny", "https://example.org/tiny/issues"),
    idioms=Idioms(imports={"tiny": "import tiny"}, load_weight="{0}.values = {1}.values.copy()"),
    imports=("import tiny", "import tiny.nn.functional as F"),
    tensor=lambda context, array, dtype, grad: f"tiny.tensor({array})",
    to_numpy=lambda context, tensor, dtype: f"{tensor}.numpy()",
    as_tensor="{0} if isinstance({0}, tiny.Tensor) else tiny.tensor({0})",
)
