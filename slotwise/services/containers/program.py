"""What a container or a local process runs, whichever runner starts it."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pydantic import Field

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.compat.forms import JsonEditor
from slotwise.registry import is_secret_reference
from slotwise.values.codec import as_text, from_json, is_null
from slotwise.values.references import Scope

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
SECRET = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9._-]+")
# A scheme, scp's HOST:PATH, or an absolute path. Anything else is a short name.
GIT_URL = re.compile(r"[^/]+:|/")
GIT_LOGIN = re.compile(r"https?://[^/]*@|\w+://[^/:]*:[^/]*@", re.I)
NO_LOGIN = "Remove everything from // to @, and name a secret in git_token."
# The variable that names the file to which a program may write its output, as JSON.
OUTPUT = "SLOTWISE_OUTPUT"
# The variables that choose the code which a process, a shell or a common runtime loads.
CHOOSES_CODE = re.compile(
    r"PATH|BASH_ENV|ZDOTDIR|CLASSPATH|(LD|DYLD)_\w+|GCONV_PATH|PYTHON(PATH|HOME|STARTUP|USERBASE)"
    r"|NODE_(PATH|OPTIONS)|PERL5?(LIB|OPT)|RUBY(LIB|OPT)|(JAVA_TOOL|JDK_JAVA|_JAVA)_OPTIONS"
)
# The other variables that the system, runtimes, package managers and clients read for themselves.
_SETTING = re.compile(
    # The system and its shells.
    r"HOME|SHELL|USER|LOGNAME|HOSTNAME|(OLD)?PWD|IFS|ENV|CDPATH|PS[0-4]|PROMPT_COMMAND|SHELLOPTS|BASH\w*|GLOBIGNORE"
    r"|POSIXLY_CORRECT|TERM|TERMINFO|EDITOR|VISUAL|PAGER|TMP|TEMP|TMPDIR|TZ|TZDIR|LANG|LANGUAGE|LOCPATH|NLSPATH"
    r"|HOSTALIASES|LOCALDOMAIN|RES_OPTIONS|(LC|XDG|GLIBC|MALLOC)_\w+"
    # Runtimes, and the tools that fetch and install code.
    r"|PYTHON\w+|__PYVENV_LAUNCHER__|VIRTUAL_ENV|PERL5\w+|GEM_PATH|LUA_(C?PATH|INIT)\w*|PHPRC|PHP_INI_SCAN_DIR"
    r"|R_(LIBS|PROFILE|ENVIRON)\w*|GO(PATH|ROOT|FLAGS|PROXY|DEBUG|MAXPROCS)|CC|CXX|(C|CXX|CPP|LD|MAKE)FLAGS"
    r"|(GIT|SSH|PIP|UV|CONDA|DOTNET|CORECLR|PYSPARK|CUDA|NVIDIA|OMP|(?i:npm_config))_\w+|\w+_(OPTS|NUM_THREADS)"
    r"|(JAVA|JRE|SPARK|HADOOP|ORACLE|GEM|CARGO|CURL|R)_HOME|(SPARK|HADOOP)_CONF_DIR"
    # Where connections go, whom they trust, and as whom they sign in.
    r"|(?i:(https?|ftp|all|no)_proxy)|\w+_CA_(BUNDLE|CERTS)|SSL_CERT_\w+|SSLKEYLOGFILE|NODE_TLS_\w+|OPENSSL_\w+|NETRC"
    r"|KRB5\w+|KUBECONFIG|ODBC\w*INI|TNS_ADMIN|PG(HOST|HOSTADDR|PORT|USER|PASS|SERVICE|SSL|OPTIONS|DATABASE)\w*"
    r"|(AWS|CLOUDSDK|DATABRICKS|DOCKER|KUBERNETES|PREFECT|SLOTWISE)_\w+|GOOGLE_APPLICATION_CREDENTIALS"
    r"|AZURE_(CLIENT|TENANT|AUTHORITY|FEDERATED|CONFIG)_\w+|(IDENTITY|MSI)_(ENDPOINT|HEADER|SECRET)"
)

Args = Annotated[
    list[str] | None,
    Field(description="The program's arguments, as typed. ${{ item.FIELD }} is a field of each item."),
]
Env = Annotated[dict[str, str] | None, Field(description="Environment variables."), JsonEditor()]
Secrets = Annotated[
    dict[str, str] | None,
    Field(description="Environment variables that hold secrets, each as SECRET/KEY."),
    JsonEditor(),
]
Checkout = Annotated[
    dict[str, str] | None,
    Field(description="Code to run from git: repository, main_file, and maybe workdir, ref, requirements."),
    JsonEditor(),
]


def names_a_secret(text: str) -> bool:
    return bool(SECRET.fullmatch(text)) or is_secret_reference(text)


def is_reserved(name: str) -> bool:
    """Whether the variable changes how a program is run, so that only a task's own `env` may set it."""
    return bool(CHOOSES_CODE.fullmatch(name) or _SETTING.fullmatch(name))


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
        command, args = self.command, [*options, "--", *self.args] if options else self.args
        if options and "main_file" not in self.checkout:
            # The entrypoint runs this command once it has checked the code out, and so must not be replaced by it.
            command, args = [], [*options, "--command", "--", *self.command, *self.args]
        scope = scope or Scope({"parameters": shared})
        run = scope.fill({"command": command, "args": args, "env": self.env}, parameters)
        # A variable that is not set is the environment's own null.
        given = {
            name: as_text(value)
            for name, value in parameters.items()
            if VARIABLE.fullmatch(name) and not is_reserved(name) and not is_null(value)
        }
        run["env"] = {
            name: text for name, text in {**given, **run["env"]}.items() if name not in self.secrets
        }
        if any("\0" in text for text in [*run["command"], *run["args"], *run["env"].values()]):
            raise SlotwiseError("an argument or a variable cannot hold a NUL character.")
        return dict(run)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def _check_checkout(self) -> None:
        needed = {"repository"} if self.command else {"repository", "main_file"}
        optional = {"main_file", "workdir", "ref", "requirements"}
        if not needed <= set(self.checkout) <= needed | optional:
            raise UsageError(
                "A checkout needs repository, and main_file or a command. It may have workdir, ref and requirements."
            )
        repository = self.checkout["repository"]
        if GIT_LOGIN.match(repository):
            raise UsageError("The repository's URL holds a login.", NO_LOGIN)
        if not GIT_URL.match(repository):
            raise SlotwiseError(
                f"The repository {repository!r} is a short name, and no git host is set.",
                "Give its whole URL, or set `git: {host: URL}` in platform.yaml.",
            )
