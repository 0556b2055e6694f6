from .run import Sweep, sweep

__all__ = ["Sweep", "sweep"]
