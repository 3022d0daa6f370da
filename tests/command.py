from click.testing import CliRunner

from a3b2.cli import main


def invoke(*arguments, env=None):
    """The `a3b2` command, in this process. Any traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
