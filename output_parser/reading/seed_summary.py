"""The summary of CoOp's parse_test_res.py: one metric over the seed folders of one experiment."""

import math
from pathlib import Path
from statistics import fmean, pstdev

from a3b2.errors import UserError
from a3b2.output_parser.names import printable
from a3b2.output_parser.reading.collect import files_in, has_records, read_scored_record
from a3b2.output_parser.reading.dassl_logs import TEST_START, TRAINING_END, logs_newest_first
from a3b2.records import RESULT_FILE


def summarise_seeds(directory: Path, keyword: str, test_log: bool, ci95: bool, multi_exp: bool) -> str:
    lines, means = [], []
    for experiment in _subfolders(directory) if multi_exp else [directory]:
        values, report = _read_seeds(experiment, keyword, test_log)
        # CoOp's interval, which is narrower than a t interval, so that its figures can be reproduced.
        spread = pstdev(values) * (1.96 / math.sqrt(len(values)) if ci95 else 1)
        means.append(fmean(values))
        lines += [*report, "===", f"Summary of directory: {experiment}"]
        lines += [f"* {keyword}: {means[-1]:.2f}% +- {spread:.2f}%", "==="]
    if multi_exp:
        lines += ["Average performance", f"* {keyword}: {fmean(means):.2f}%"]
    return "".join(f"{printable(line)}\n" for line in lines)


def _subfolders(directory: Path) -> list[Path]:
    found = sorted(path for path in directory.iterdir() if path.is_dir() and not path.name.startswith("."))
    if not found:
        raise UserError(f"{directory} has no sub-folders. Give the folder that holds seed1, seed2, ...")
    return found


def _read_seeds(experiment: Path, keyword: str, test_log: bool) -> tuple[list[float], list[str]]:
    values, report = [], []
    for folder in _subfolders(experiment):
        try:
            path, value = _read_seed(folder, keyword, test_log)
        except (UserError, OSError) as error:
            report.append(f"Left out: {error}")
        else:
            values.append(value)
            report.append(f"file: {path}. {keyword}: {value:.2f}%.")
    if not values:
        hint = "Logs of evaluations need --test-log, and a folder of experiments needs --multi-exp."
        raise UserError("\n".join([f"No {keyword} was found in {experiment}. {hint}", *report[:5]]))
    return values, report


def _read_seed(folder: Path, keyword: str, test_log: bool) -> tuple[Path, float]:
    files = files_in(folder)
    if RESULT_FILE in files:
        scores = read_scored_record(folder).scores
        metrics = {"accuracy": scores.accuracy, "error": 100 - scores.accuracy, "macro_f1": scores.macro_f1}
        if keyword in metrics:
            return folder / RESULT_FILE, round(metrics[keyword], 2)  # as the run's log has it
    elif not has_records(files):
        for log in logs_newest_first(folder, files):
            value = log.percentage(keyword, TEST_START if test_log else TRAINING_END)
            if value is not None:
                return log.path, value
    raise UserError(f"{folder} has no final {keyword}.")
