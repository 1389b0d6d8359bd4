"""`sceneops doctor`: checks the installation."""

import argparse

from sceneops.doctor import run_doctor


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Adds the subcommand and its options."""
    summary = "compare the build with this machine, and run an operator of each family"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.set_defaults(run=lambda _: run_doctor())
