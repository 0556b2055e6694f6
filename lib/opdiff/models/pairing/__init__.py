"""A model against a saved file that was made of it earlier, paired by the values of their tensors.

pieces     run any part of a saved file, from values that the caller chooses
originals  the side that is only recorded: live code, or another file
outputs    the verdict, from the untouched runs
twins      which recorded tensor a value of the file is
trail      follow the twins through the file, and find where they break off
weights    which of the original's weights the file lacks
reasons    a break as places
narrow     what each layer's lower precision costs
compare    all of that, in order
"""
