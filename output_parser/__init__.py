"""Runs to tables, tests of significance and figures. Nothing here imports torch."""

from a3b2.output_parser.api import render_runs, runs_frame, table_frame
from a3b2.output_parser.studies import write_study
from a3b2.output_parser.uncertainty import write_uncertainty

__all__ = ["render_runs", "runs_frame", "table_frame", "write_study", "write_uncertainty"]
