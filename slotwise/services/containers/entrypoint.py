"""Check out one folder of a git repository, install its requirements if asked, and run its main file or a command.

This is the base image's entrypoint and what the local runner starts, so it uses the standard library alone.
Images outlive releases: its options may grow, and never change.
"""

import argparse
import os
import re
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import NoReturn
from urllib.parse import urlsplit

TOKEN = "SLOTWISE_GIT_TOKEN"
USER = "SLOTWISE_GIT_USER"
# The folder in the scratch folder that holds the program's files.
CODE = "code"
# The token goes from the environment to git through a pipe: `printf` is part of the shell.
HELPER = f"""!f() {{ printf 'username=%s\\npassword=%s\\n' "${{{USER}:-x-access-token}}" "${TOKEN}"; }}; f"""


def main(arguments: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The program's arguments follow --.")
    parser.add_argument(
        "--repository", help="without one, the working folder is `code` in the scratch folder"
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--main-file")
    what.add_argument("--command", action="store_true", help="the first word after -- is the program")
    parser.add_argument("--workdir", default=".")
    parser.add_argument("--ref", default="")
    parser.add_argument("--requirements", help="a file in the working folder")
    parser.add_argument("--scratch", help="an empty folder to work in")
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(arguments[:split])
    command = arguments[split + 1 :]
    if options.command and not command:
        parser.error("--command needs a program after --")

    token = os.environ.pop(TOKEN, "").strip()
    scratch = Path(options.scratch or tempfile.mkdtemp(prefix="slotwise-"))
    folder = scratch / CODE
    if options.repository:
        folder = check_out(options.repository, options.ref or "HEAD", options.workdir, folder, token)
    else:
        folder.mkdir(parents=True, exist_ok=True)
    program = None if options.command else existing(folder, options.main_file)
    python = Path(sys.executable)
    if options.requirements:
        python = install(existing(folder, options.requirements), folder, scratch / "environment")

    os.chdir(folder)
    # A requirement that this Python has already is not installed again, so its programs are beside this Python.
    programs = dict.fromkeys([str(python.parent), str(Path(sys.executable).parent)])
    path = os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)])
    environment = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", **os.environ, "PATH": path, "PWD": str(folder)}
    become([str(python), str(program), *command] if program else command, environment)


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except (FileNotFoundError, ValueError):
        fail(f"There is no program {command[0]!r}. Write ./NAME for one in the working folder.")
    except OSError as error:
        fail(f"The program {command[0]!r} cannot be run: {error.strerror}.")


def check_out(repository: str, ref: str, workdir: str, root: Path, token: str) -> Path:
    """Fetch one commit, and of its files only those under `workdir`. Returns that folder."""
    parts = inside(workdir).parts
    settings = ["-c", "advice.detachedHead=false", "-c", "init.defaultBranch=main"]
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        # A git hook sets these, and they would turn every command below on the user's own repository.
        environment.pop(name, None)
    if token and (url := urlsplit(repository)).scheme in ("http", "https"):
        # No other helper may store the token, and no host that we are redirected to may have it.
        settings += [
            "-c",
            "credential.helper=",
            "-c",
            f"credential.{url.scheme}://{url.netloc}.helper={HELPER}",
        ]
        environment[TOKEN] = token

    def git(*words: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            ["git", *settings, *words], cwd=root, env=environment, capture_output=True, errors="replace"
        )
        if check and done.returncode:
            said = done.stderr.replace(token, "***") if token else done.stderr
            fail(f"Could not check out {ref} of {repository}:\n{said.strip()}")
        return done

    root.mkdir(parents=True)
    try:
        git("init", "--quiet")
    except FileNotFoundError:
        fail("git is not installed here.")
    git("remote", "add", "--", "origin", repository)
    if parts:
        # Git's cone mode would also bring the files of every folder above.
        pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", "/".join(parts))
        git("sparse-checkout", "set", "--no-cone", f"/{pattern}/")
    fetch, commit = ["fetch", "--quiet", "--filter=blob:none"], "FETCH_HEAD"
    abbreviated = re.fullmatch(r"[0-9a-f]{4,40}", ref)
    if git(*fetch, "--depth=1", "--", "origin", ref, check=not abbreviated).returncode:
        # A server hands out a commit by its whole id at best, so look for it in the history.
        git(*fetch, "--tags", "origin")
        commit = ref
    git("checkout", "--quiet", commit, "--")
    print(f"Checked out {git('rev-parse', '--short', 'HEAD').stdout.strip()} of {repository}", flush=True)
    if not root.joinpath(*parts).is_dir():
        folders = ", ".join(git("ls-tree", "-d", "--name-only", "HEAD").stdout.splitlines()[:20])
        fail(f"The repository has no folder {workdir!r}. Its top folders are: {folders or 'none'}.")
    return root.joinpath(*parts)


def install(requirements: Path, folder: Path, home: Path) -> Path:
    """Make an environment whose packages come before this Python's own, and return its interpreter."""
    venv.create(home, symlinks=True, with_pip=find_spec("pip") is None)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "base.pth").write_text("".join(f"{path}\n" for path in site.getsitepackages()))
    python = home / "bin" / "python"
    pip = [str(python), "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    print(f"Installing {requirements.name}", flush=True)
    if subprocess.run([*pip, "install", "--quiet", "-r", str(requirements)], cwd=folder).returncode:
        fail(f"Could not install {requirements.name}; pip's own message is above.")
    return python


def existing(folder: Path, name: str) -> Path:
    if not (file := folder / inside(name)).is_file():
        files = ", ".join(sorted(each.name for each in folder.iterdir() if each.name != ".git")[:20])
        fail(f"The working folder has no file {name!r}. It holds: {files}.")
    return file


def inside(name: str) -> PurePosixPath:
    if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
        fail(f"{name!r} must be a relative path with no '..' in it.")
    return path


def fail(message: str) -> NoReturn:
    sys.exit(message)


if __name__ == "__main__":
    main(sys.argv[1:])
