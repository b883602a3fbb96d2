"""The errors that users see."""

import difflib
from collections.abc import Iterable


class Failure(Exception):
    """The work could not be done. The message gives the cause and the fix. Exit code 1."""


class InputError(Failure):
    """A file, key or argument is wrong. The message names it and the fix. Exit code 2."""


class Refusal(Failure):
    """A site declines an instruction.

    This is the only error whose text leaves a site, so it never holds a patient's id or values, a count or a path.
    """


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one."""
    names = {str(option).lower(): str(option) for option in valid}
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)
    if not nearest:
        return "there is none to choose from"
    choices = f" (one of: {', '.join(names.values())})" if 1 < len(names) <= 8 else ""
    return f"did you mean '{names[nearest[0]]}'?{choices}"
