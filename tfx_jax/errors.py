"""The one exception that means "the input is wrong" rather than "the program is"."""


class UserError(ValueError):
    """A mistake that the user can fix. The message names the place, the cause and the fix."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
