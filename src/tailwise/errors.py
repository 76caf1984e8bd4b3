"""The exceptions that tailwise raises for a user's input; the command line shows them without a traceback."""


class TailwiseError(ValueError):
    """Input that tailwise cannot use. The message names the cause."""


class TooLargeError(TailwiseError):
    """A job past a stated limit of memory or work, refused before it starts."""
