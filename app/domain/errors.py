"""Application errors.

Each message states the cause and the remedy. The entry points decide how to present it.
"""


class BanditError(Exception):
    """The base class of application errors. `field` names the input at fault, if there is one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InvalidInputError(BanditError):
    """The input failed validation."""


class InputTooLargeError(BanditError):
    """The input exceeds a size limit."""


class NotFoundError(BanditError):
    """The requested resource does not exist, or is not visible to the caller."""


class ConflictError(BanditError):
    """The request conflicts with the stored state."""


class DatabaseUnavailableError(BanditError):
    """The database is unreachable or not writable. The same request may succeed later."""


class LockTimeoutError(DatabaseUnavailableError):
    """The transaction was rolled back because another transaction holds a lock that it needs."""


class StartupError(BanditError):
    """The server or its database cannot start."""


class NumericalError(BanditError):
    """A computation produced a non-finite value or found no feasible solution."""
