"""Simulates a restricted system in every Python process that has this directory on PYTHONPATH.

SIMULATED_SYSTEM="read-only" blocks file writes. Any other value removes Unix-only APIs.
"""

import errno
import os
import sys


def reject_writes(event, arguments):
    """Raise EROFS on an audit event that writes. File permissions would not restrict root."""
    is_open_for_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event == "os.mkdir" or (is_open_for_writing and not isinstance(arguments[0], int)):
        raise OSError(errno.EROFS, "Read-only file system")


if os.environ["SIMULATED_SYSTEM"] == "read-only":
    sys.addaudithook(reject_writes)
else:
    # A None entry in sys.modules makes the import fail.
    sys.modules |= dict.fromkeys(["fcntl", "pwd", "grp", "resource"])
    for function_name in ("getegid", "chown", "killpg"):
        delattr(os, function_name)
