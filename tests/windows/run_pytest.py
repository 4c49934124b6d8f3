"""Runs pytest under Wine."""

import _winapi
import ctypes
import sys

import pytest

# The first program to need a desktop starts one. If that were a test's child, the desktop would
# keep its pipes open.
ctypes.windll.user32.GetDesktopWindow()

# The tests count on a child's output waiting in its pipe, as 64 KiB of it can on Linux.
create_pipe = _winapi.CreatePipe
_winapi.CreatePipe = lambda attributes, _size: create_pipe(attributes, 64 << 10)

sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
