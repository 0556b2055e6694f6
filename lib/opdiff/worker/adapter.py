from .steps import begin, run  # noqa: F401
