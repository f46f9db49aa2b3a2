"""Set-up that saves a start of `claude`, for tests whose subject is something else."""

from stores import grants, projects
from tests.fakes.model import make_bash_call


def add_project(harness, name):
    """Store the directory `name` as a trusted project, and return its path."""
    (directory := harness.directory / name).mkdir(exist_ok=True)
    projects.add_project(harness.db, projects.Project(name, directory))
    return directory


def grant_command(harness, command, directory=None):
    """Store a grant for exactly `command` in `directory`, by default the project."""
    directory = directory or harness.project
    scope = {"project": directory, "directory": directory}
    grants.add_grant(harness.db, label=command, command=command, actor="Ana", **scope)


async def start_background_task(harness, chat, description="Dev server"):
    """Start a background task that runs until the file `finish` exists.

    While it runs, a call waits for its card in the same process, instead of being deferred.
    """
    command = f"until [ -e {harness.directory}/finish ]; do sleep 0.5; done"
    harness.model.add_script(
        "serve it", make_bash_call(command, description, run_in_background=True), "Started."
    )
    grant_command(harness, command)
    assert (await chat.send_and_wait("serve it")).text == "Started."
    harness.db.execute_write("DELETE FROM grants WHERE command = ?", command)
