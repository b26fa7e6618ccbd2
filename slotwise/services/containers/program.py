"""What a container or a local process runs, whichever runner starts it."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pydantic import Field

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.registry import is_secret_reference
from slotwise.values.codec import as_text, from_json
from slotwise.values.references import Scope

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
SECRET = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9._-]+")
# A scheme, scp's HOST:PATH, or an absolute path. Anything else is a short name.
GIT_URL = re.compile(r"[^/]+:|/")
GIT_LOGIN = re.compile(r"https?://[^/]*@|\w+://[^/:]*:[^/]*@", re.I)
NO_LOGIN = "Remove everything from // to @, and name a secret in git_token."
# The variable that names the file to which a program may write its output, as JSON.
OUTPUT = "SLOTWISE_OUTPUT"

Args = Annotated[
    list[str] | None,
    Field(description="The program's arguments, as typed. ${{ item.FIELD }} is a field of each item."),
]
Env = Annotated[dict[str, str] | None, Field(description="Environment variables.")]
Secrets = Annotated[
    dict[str, str] | None, Field(description="Environment variables that hold secrets, each as SECRET/KEY.")
]
Checkout = Annotated[
    dict[str, str] | None,
    Field(description="Code to run from git: repository, main_file, and maybe workdir, ref, requirements."),
]


def names_a_secret(text: str) -> bool:
    return bool(SECRET.fullmatch(text)) or is_secret_reference(text)


def read_output(data: bytes | str) -> Any:
    try:
        return from_json(data) if data.strip() else None
    except (ValueError, RecursionError) as error:
        raise SlotwiseError(f"what the program wrote to ${OUTPUT} is not JSON: {error}") from None


@dataclass(frozen=True)
class Program:
    command: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    checkout: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in [*self.env, *self.secrets]:
            if not VARIABLE.fullmatch(name):
                raise UsageError(
                    f"{name!r} cannot name an environment variable.", "Use letters, digits and _."
                )
        for name, reference in self.secrets.items():
            if not names_a_secret(reference):
                # The text is not shown: it may be the secret itself.
                raise UsageError(f"The secret {name} must be a reference.", "Write it as SECRET/KEY.")
        if self.checkout:
            self._check_checkout()

    def for_run(
        self, shared: Mapping[str, Any], parameters: Mapping[str, Any], scope: Scope | None
    ) -> dict[str, Any]:
        """One run's command, arguments and variables. `parameters` is its item, laid over `shared`."""
        options = [f"--{name.replace('_', '-')}={value}" for name, value in self.checkout.items()]
        args = [*options, "--", *self.args] if options else self.args
        scope = scope or Scope({"parameters": shared})
        run = scope.fill({"command": self.command, "args": args, "env": self.env}, parameters)
        given = {name: as_text(value) for name, value in parameters.items() if VARIABLE.fullmatch(name)}
        run["env"] = {
            name: text for name, text in {**given, **run["env"]}.items() if name not in self.secrets
        }
        if any("\0" in text for text in [*run["command"], *run["args"], *run["env"].values()]):
            raise SlotwiseError("an argument or a variable cannot hold a NUL character.")
        return dict(run)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def _check_checkout(self) -> None:
        needed, optional = {"repository", "main_file"}, {"workdir", "ref", "requirements"}
        if not needed <= set(self.checkout) <= needed | optional:
            raise UsageError(
                "A checkout needs repository and main_file, and may have workdir, ref and requirements."
            )
        repository = self.checkout["repository"]
        if GIT_LOGIN.match(repository):
            raise UsageError("The repository's URL holds a login.", NO_LOGIN)
        if not GIT_URL.match(repository):
            raise SlotwiseError(
                f"The repository {repository!r} is a short name, and no git host is set.",
                "Give its whole URL, or set `git: {host: URL}` in platform.yaml.",
            )
