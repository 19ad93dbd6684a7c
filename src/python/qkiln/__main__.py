"""Runs the `qkiln` tool that the wheel carries, with the NVRTC of this Python environment."""

import os
import signal
import sys

from . import _abi, _nvrtc


def main() -> None:
    if library := _nvrtc.find():
        os.environ["QKILN_NVRTC_LIB"] = str(library)
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_abi.HOME / "bin" / "qkiln", ["qkiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
