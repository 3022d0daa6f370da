"""Runs to tables, tests of significance and figures. Nothing here imports torch."""

from a3b2.output_parser.api import render_runs, runs_frame, table_frame

__all__ = ["render_runs", "runs_frame", "table_frame"]
