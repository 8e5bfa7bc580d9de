"""Read pickled calls from standard input, and write each one's result, exception and duration."""

import os
import pickle
import sys
import time


def serve_calls() -> None:
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a peer prints must not corrupt the responses.
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        result, exception, start = None, None, time.perf_counter()
        try:
            result = function(*arguments)
        except Exception as error:
            exception = error
        pickle.dump((result, exception, time.perf_counter() - start), responses)
        responses.flush()


if __name__ == "__main__":
    serve_calls()
