"""The migrations from format version 1, whose tags were module paths."""

from nearkin.storage.migrations.version1 import columns, encoders, metrics, models, search, steps

MIGRATIONS = (
    metrics.MIGRATIONS
    | search.MIGRATIONS
    | columns.MIGRATIONS
    | steps.MIGRATIONS
    | encoders.MIGRATIONS
    | models.MIGRATIONS
)
