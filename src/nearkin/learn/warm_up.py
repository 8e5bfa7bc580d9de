"""Prepare a loaded model for single queries, so that none waits for a kernel or a search structure."""

from contextlib import suppress

import numpy as np

from nearkin.data.forks import check_thread_pool
from nearkin.errors import InputError
from nearkin.learn.model import Model
from nearkin.learn.predict import predict_rows
from nearkin.log import mute_messages
from nearkin.search.core.compilation import require_kernels
from nearkin.search.warm_up import warm_up_index


def warm_up_model(model: Model) -> None:
    """Warm up the index, and predict a stored row, which loads the base model's kernels."""
    if (
        not warm_up_index(model.voting_index.index, model.voting_rule.k + 1)
        or model.training_set.items is None
    ):
        return
    # A forked worker cannot read the stored rows, and a preparation step may need files that are gone.
    with suppress(InputError), mute_messages(), require_kernels():
        check_thread_pool()
        predict_rows(model, model.training_set.get_rows(np.zeros(1, np.int64)))
