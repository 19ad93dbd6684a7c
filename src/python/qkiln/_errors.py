"""The C libraries' statuses, as exceptions."""

from typing import NoReturn

from . import _abi

WRONG_CONTEXT = 32


class Error(RuntimeError):
    """A call of the C library failed. `status` names its `qk_status`, such as "QK_ERR_COMPILE"."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


class InvalidArgumentError(Error, ValueError):
    """The call was wrong, and nothing was launched."""


class UnsupportedError(InvalidArgumentError):
    """A valid request that this version, or this GPU, cannot run."""


class NoGpuError(Error):
    """There is no driver, or no GPU from Ampere on."""


def _fail(status: int, message: bytes) -> NoReturn:
    kinds: dict[int, type[Error]] = {16: UnsupportedError, 30: NoGpuError, 31: NoGpuError}
    kind = kinds.get(status, InvalidArgumentError if status < 20 else Error)
    raise kind(message.decode(errors="replace"), _abi.core.qk_status_name(status).decode())


def check(status: int) -> None:
    if status:
        _fail(status, _abi.core.qk_last_error())


def check_model(status: int) -> None:
    if status:
        _fail(status, _abi.model.qk_model_last_error())
