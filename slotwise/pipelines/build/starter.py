"""A first pipeline file, and its first test."""

import re
from pathlib import Path

from jinja2 import Template

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.pipelines.language.platform import FILE_NAMES
from slotwise.pipelines.language.sources import is_a_test


def write_starter(path: Path) -> Path:
    if path.is_dir():
        path /= "my-pipeline"
    file = path if path.suffix.lower() in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml")
    name = re.sub(r"[^\w.-]+", "-", file.stem).strip("._-")[:63]
    if not name or name.lower() == "null" or file.name in FILE_NAMES or is_a_test(file):
        raise UsageError(f"{file.stem!r} cannot name a pipeline.", "Choose another name, such as nightly.")
    test = file.with_name(f"{file.stem}.test{file.suffix}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        for target, source in [(file, "starter.yaml.jinja"), (test, "starter.test.yaml.jinja")]:
            template = Template(Path(__file__).with_name(source).read_text(), keep_trailing_newline=True)
            with target.open("x", encoding="utf-8") as stream:
                stream.write(template.render(name=name, file=file.name, test=test.name))
    except OSError as error:
        raise SlotwiseError(
            f"{error.filename or file}: {error.strerror}.", "Choose another name or folder."
        ) from None
    return file
