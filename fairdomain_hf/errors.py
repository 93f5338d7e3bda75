"""The one error that users are meant to read."""


class InputError(ValueError):
    """Bad input. The message names the file, the row and the cure; the command prints it and exits with status 2."""
