"""The `dqnx` command. Progress goes to standard error, results to standard output."""

import io
import signal
import sys
import traceback
from collections.abc import Sequence

from dqnx.cli.parser import parse
from dqnx.errors import InputError, RunError

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every locale can write ε.
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, options = parse(sys.argv[1:] if arguments is None else arguments)
        return command(**options) or 0
    except InputError as error:
        return _fail(error, BAD_INPUT)
    except RunError as error:
        return _fail(error, FAILED)
    except KeyboardInterrupt as error:
        return _fail(str(error) or "Interrupted.", INTERRUPTED)
    except Exception as error:
        if isinstance(error, OSError) and not _came_from_an_env(error):
            return _fail(error, FAILED)
        # Most likely the user's own code, so they need to see where.
        traceback.print_exc()
        return FAILED
    finally:
        signal.signal(signal.SIGTERM, before)


def _came_from_an_env(error: Exception) -> bool:
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return any(module.startswith(("dqnx.envs", "dqnx_user_", "gymnasium")) for module in modules)


def _fail(message: object, status: int) -> int:
    print(f"dqnx: {message}", file=sys.stderr)
    return status
