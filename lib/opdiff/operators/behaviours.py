"""What each value of a rule does, in words that follow the name of a function."""

from collections.abc import Mapping

_BEHAVIOURS = {
    "class_weight": {
        "per_class": "weights each class's term",
        "per_sample": "weights each sample's whole loss",
    },
    "divisor": {
        "clipped": "divides an overhanging window by its part inside the padded input",
        "kernel": "divides an overhanging window by the whole kernel size",
    },
    "empty": {"nan": "gives NaN for an empty window", "zero": "gives 0 for an empty window"},
    "floor": {
        "none": "sets no lower limit on a class's score",
        "smallest_normal": "raises a tiny probability to the smallest normal number",
        "minus_64": "clips logits at 64 below the largest",
    },
    "infeasible": {
        "inf": "gives inf for a label too long for its input",
        "zero": "gives 0 for a label too long for its input",
    },
    "infinite_maximum": {
        "kept": "returns an infinite maximum as it is",
        "subtracted": "gives NaN where the maximum is infinite",
    },
    "last_window": {
        "drop": "drops a last window that starts past the input",
        "keep": "keeps a last window that starts past the input",
    },
    "lone_pixel": {
        "centre": "samples the centre for an axis of size 1",
        "first": "samples the start for an axis of size 1",
        "last": "samples the end for an axis of size 1",
        "nan": "gives NaN for an axis of size 1",
    },
    "mean_over": {"kept": "leaves ignored rows out of the mean", "all": "counts ignored rows in the mean"},
    "midpoint": {
        "mean": "takes (a + b) / 2 of the middle values",
        "interpolated": "takes a + (b - a) / 2 of the middle values",
    },
    "nan": {
        "propagate": "propagates NaN",
        "skip": "skips NaN",
        "first": "returns the first operand beside a NaN",
        "second": "returns the second operand beside a NaN",
        "restart": "forgets the elements before a NaN",
        "repeats": "counts a NaN as the total so far",
        "largest": "sorts NaN last",
    },
    "normalise": {"none": "takes the scores as they are", "log_softmax": "applies log_softmax to the scores"},
    "nothing_kept": {
        "nan": "gives NaN when every row is ignored",
        "zero": "gives 0 when every row is ignored",
    },
    "open_end": {
        "infinite": "leaves an omitted bound open",
        "largest": "clips at the dtype's largest number when a bound is omitted",
        "largest_float32": "clips at float32's largest number when a bound is omitted",
    },
    "override": {
        "divides": "divides every window by divisor_override",
        "rescales": "does not divide a window at the edge by divisor_override",
    },
    "pos_weight": {
        "positive_term": "scales only the positive term by pos_weight",
        "whole_loss": "scales the whole loss by pos_weight",
    },
    "running_variance": {
        "biased": "divides the running variance by n",
        "unbiased": "divides the running variance by n - 1",
    },
    "same_size": {
        "resample": "resamples an axis whose length stays the same",
        "copy": "copies an axis whose length stays the same",
    },
    "scale": {"factor": "steps by 1 / scale_factor", "sizes": "steps by input size over output size"},
    "sign": {
        "divisor": "gives the result the divisor's sign",
        "dividend": "gives the result the dividend's sign",
    },
    "soft_axis": {
        "dropped": "drops the class axis of an unreduced loss",
        "kept": "keeps a class axis of size 1 in an unreduced loss",
    },
    "start": {
        "minus_infinity": "returns -inf as it is",
        "lowest": "turns -inf into the lowest finite number",
        "lowest_float32": "never goes below float32's lowest number",
    },
    "tie": {"half_even": "rounds an exact half to even", "half_away": "rounds an exact half away from zero"},
    "towards": {
        "minus_infinity": "rounds a negative quotient down",
        "zero": "rounds a negative quotient towards zero",
    },
    "zero_label": {
        "zero": "gives 0 for a zero probability times an infinite logarithm",
        "multiplied": "gives NaN for a zero probability times an infinite logarithm",
    },
}


def of(rule: str, value: str) -> str:
    return _BEHAVIOURS.get(rule, {}).get(value, f"has {rule} = {value}")


def of_all(rules: Mapping[str, str]) -> str:
    return " and ".join(of(rule, value) for rule, value in rules.items())
