"""The rows that a model learns from.

targets.py        TargetSchema: how `y` is encoded; sample and class weights
groups.py         `groups` as hashes, which a model file can keep
ids.py            find the stored rows that an update replaces or removes
training_set.py   LabeledRows, the input of a fit; TrainingSet, the rows that the model stores
duplicates.py     which equal rows are copies of one observation
tuning_set.py     TuningSet: the deduplicated rows, shuffled by content and assigned to folds
"""
