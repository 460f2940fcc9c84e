"""The exception for invalid user input."""


class InputError(ValueError):
    """Invalid input. Commands print the message and exit with status 2.

    The message names the file, line or key, and the remedy.
    """
