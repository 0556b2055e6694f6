"""The stages `loss`, `gradient` and `update` of two recorded training runs. docs/training.md has the method.

completion  the entry: adds all of this to the result of comparing the models' calls
comparison  pairs the parameters, runs the stages, and makes places of what they find
run         one recording's backward passes and updates. `findings` is what the stages share
losses      the stage `loss`, with `terms` for one call of a loss function, and `labels`
gradients   the stage `gradient`
updates     the stage `update`. `rules` are the optimizers, `dialects` the frameworks' names for them, and
            `clipping` comes before them. `fitting` finds a side's own, and `replay` checks each element.
            `rule_changes`, `clip_changes` and `schedules` say how the two sides' differ
compensation  differences that undo each other
nans        where a run's first NaN was made
curves      how the runs drift apart, which `figures` draws
initial     for the stage `weights`: how two initial weights were drawn
batches     for the stage `input`: batches in another order
dropout     for the stage `model`: the rates and scales of dropouts
hints, update_hints, fixes and notes hold the facts, and their words.
"""
