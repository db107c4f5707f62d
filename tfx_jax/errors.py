"""The exceptions that do not mean that the program is wrong."""


class UserError(ValueError):
    """A mistake that the user can fix. The message names the place, the cause and the fix."""


class Diverged(UserError):
    """Training met a loss or a gradient that is not finite."""


class Stopped(KeyboardInterrupt):
    """A signal ended a run. Its one argument is the signal's number."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def first_line(error: BaseException) -> str:
    """A library's own words on a cause, short enough to quote."""
    return str(error).partition("\n")[0][:200].rstrip(". ")
