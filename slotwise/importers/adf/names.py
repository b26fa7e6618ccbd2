"""The names that an import gives. A factory replaces a pipeline of the same name, so none is given twice."""

import re
import unicodedata
from collections.abc import Collection

MOST_ACTIVITY_CHARACTERS = 55


def slug(text: str, taken: Collection[str] = ()) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    base = re.sub(r"[^a-z0-9]+", "-", letters.lower())[:55].strip("-")
    return unused(base if base[:1].isalpha() else f"p{base}", taken, "-")


def activity_name(text: str, taken: Collection[str]) -> str:
    """The name of an activity that the import adds, with room for a number."""
    return unused(f"slotwise {text}"[: MOST_ACTIVITY_CHARACTERS - 4].rstrip(), taken, " ")


def unused(name: str, taken: Collection[str], separator: str) -> str:
    folded = {each.casefold() for each in taken}
    numbered = (f"{name}{separator}{number}" for number in range(2, len(taken) + 3))
    return next(each for each in [name, *numbered] if each.casefold() not in folded)


def description_of_file(original: str) -> str:
    return f"Imported from the pipeline {original}."


def description_of_part(original: str) -> str:
    return f"A part of {original}, which slotwise runs."


def original_of(description: object) -> str | None:
    """The pipeline, in lower case, from which an import made what has this description."""
    for form in (description_of_file, description_of_part):
        before, after = map(re.escape, form("\0").split("\0"))
        if found := re.fullmatch(f"{before}(.*){after}", str(description), re.S):
            return found[1].casefold()
    return None
