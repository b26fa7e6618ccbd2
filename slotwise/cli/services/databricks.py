"""`slotwise databricks`."""

from slotwise.cli.flags import Flags
from slotwise.cli.outcomes import show
from slotwise.common.errors import UsageError


def databricks(
    job: str | None = None, /, *, credentials: str, submit: str | None = None, flags: Flags | None = None
) -> None:
    """Run a Databricks job or a one-off spec, once or for each item.

    Example: `slotwise databricks nightly-model --credentials prod --param day=2026-01-31`

    Parameters
    ----------
    job
        The id or name of an existing job.
    credentials
        The name of a saved Databricks Credentials or Databricks Workspace block.
    submit
        In place of a job: a JSON or YAML file with the spec of a one-off run.
    """
    if (job is None) == (submit is None):
        raise UsageError("Give either a JOB or --submit SPEC.")
    flags = flags or Flags()
    arguments = flags.arguments()
    from slotwise.flows.databricks_job import databricks_job

    show(lambda: databricks_job(job, credentials, submit, **arguments), flags.format)
