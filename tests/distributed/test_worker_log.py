"""A task's messages are captured, and the user's logging is left as it was."""

import logging

from nearkin.distributed.worker_log import capture_log
from nearkin.log import LOGGER, log_info


def test_capture_log_overlapping_tasks_restore_the_level(caplog):
    first_task, second_task = capture_log(), capture_log()
    first_task.__enter__()
    messages = second_task.__enter__()
    first_task.__exit__(None, None, None)
    log_info("during the second task")
    second_task.__exit__(None, None, None)
    log_info("after both")
    assert messages == [(logging.INFO, "during the second task")]
    assert LOGGER.level == logging.NOTSET and not caplog.records
