"""The command line: it turns flags into a call of the function of the same name, and prints the result."""

import gc
import os
import sys

# A shell reports these statuses for a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141
_OBJECTS_PER_COLLECTION = 500_000
_NO_OUTPUT = "standard output is closed; to drop the output, send it to /dev/null."


def main() -> int:
    """Sets up the process and runs its command line. To leave the process as it is, use `main.run`."""
    # Idle BLAS threads spin, and pydantic reads every installed package's metadata to look for plugins.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        # Imports make many objects and little garbage, so the collector need seldom run, and not at exit.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        from tokenroof.cli.main import refuse, run
        from tokenroof.cli.streams import guard_streams

        status = run(sys.argv[1:]) if guard_streams() else refuse(_NO_OUTPUT)
        gc.freeze()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    return status
