"""The values that only container tasks and their platform settings have, each with the message for a wrong one."""

import re
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from slotwise.pipelines.language.problems import Invalid
from slotwise.pipelines.language.values import Model, Word, matching
from slotwise.services.containers.program import GIT_LOGIN, NO_LOGIN, VARIABLE, names_a_secret
from slotwise.services.containers.resources import resources


def _secret(text: str) -> str:
    if not names_a_secret(text):
        # The text is not shown: it may be the secret itself.
        raise Invalid(
            "this must be a reference to a secret",
            "Write SECRET/KEY, such as warehouse/password, or keyvault://BLOCK/NAME.",
        )
    return text


def _repository(text: str) -> str:
    if GIT_LOGIN.match(text):
        raise Invalid("the URL holds a login", NO_LOGIN)
    if not re.match(r"[\w/]", text) or ".." in text.split("/") or re.search(r"\$\{\{|[\x00-\x1f]", text):
        remedy = "Write a git URL, file:///PATH for a folder, or a short name under the platform's git host."
        raise Invalid(f"{text[:80]!r} is not a repository", remedy)
    return text


def _inside(text: str) -> str:
    if (path := PurePosixPath(text)).is_absolute() or ".." in path.parts or "\\" in text:
        raise Invalid(
            f"{text[:80]!r} is not a path inside the repository", "Write a relative one, with / and no '..'."
        )
    return text


Variable = Annotated[str, matching(VARIABLE, "a variable's name", "Use letters, digits and '_'.")]
Secret = Annotated[str, AfterValidator(_secret)]
Image = Annotated[
    str,
    matching(
        r"([A-Za-z0-9.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@\w+:[0-9a-f]{32,})?",
        "an image",
        "Write REGISTRY/NAME:TAG, with the name in small letters.",
    ),
]
Label = Annotated[
    str,
    matching(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a Kubernetes name", "Use small letters, digits and '-'."),
]
Quantity = Annotated[
    Word,
    matching(
        r"(\d+\.?\d*|\.\d+)([mkMGTP]|[KMGTP]i|[eE]\d+)?", "an amount", "Write such as 2, 500m, 512Mi or 2Gi."
    ),
]
Repository = Annotated[str, AfterValidator(_repository)]
Inside = Annotated[Word, AfterValidator(_inside)]
Annotation = Annotated[
    str,
    matching(
        r"([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?",
        "an annotation's key",
        "Write such as example.com/team.",
    ),
]


class Resources(Model):
    cpu: Quantity | None = Field(default=None, description="The processors to request.")
    memory: Quantity | None = Field(
        default=None, description="The memory to request, which is also the limit."
    )
    requests: dict[str, Quantity] = Field(default={}, description="As in a Kubernetes container.")
    limits: dict[str, Quantity] = Field(default={}, description="As in a Kubernetes container.")

    def amounts(self) -> dict[str, dict[str, str]]:
        short = resources(self.cpu, self.memory)
        return {"requests": short["requests"] | self.requests, "limits": short["limits"] | self.limits}
