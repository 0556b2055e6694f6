from ..analysis.edits.keywords import convert_ahead

__all__ = ["convert_ahead"]
