"""Defaults that the commands and the library share. It imports nothing, so that `--help` stays quick."""

# In seconds.
CALL_TIMEOUT = 60.0
MODEL_TIMEOUT = 600.0  # for all the runs of one side of `locate`
SCRIPT_TIMEOUT = 600.0  # for the whole of an imported script, which may compile a model
SHRINK_BUDGET = 20.0
SWEEP_BUDGET = 10.0  # of shrinking, for each group

# How many cases a sweep draws.
CASES_PER_OPERATOR = 300  # of the catalogue
CASES_PER_SAMPLED = 50  # for each operator of OpInfo
CHAINS = 600  # in all
CASES_PER_LINE = 12  # of a config file

# Of a recording.
RECORDED_CALLS = 10  # of each model
RECORDING_SIZE = "8GiB"
