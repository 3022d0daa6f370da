"""A checkout's train.py: its argument parser, and the config that its `setup_cfg` resolves."""

import argparse
import ast
import contextlib
import importlib
import io
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import yaml
from yacs.config import CfgNode

from a3b2.compat.host import working_in
from a3b2.compat.keys import get_cfg_default
from a3b2.compat.lacking import explaining
from a3b2.config import TASKS, literal, read_yaml
from a3b2.errors import UserError, unknown
from a3b2.methods.method import Setup


class _Parsing(BaseException):
    """Stops a script at the point where it would read its command line."""


class _Arguments(argparse.Namespace):
    def __getattr__(self, flag: str) -> None:
        """A flag that the parser does not declare was not given."""


class Script:
    """Make it with the checkout first on `sys.path`."""

    def __init__(self, checkout: Path) -> None:
        self._checkout, self._file = checkout, checkout / "train.py"
        self._parser: Any = None
        sys.modules.pop("train", None)
        with self._watching_parsers(stop=False):
            self._module: Any = importlib.import_module("train")
        if not hasattr(self._module, "setup_cfg"):
            raise UserError(f"{self._file} has no setup_cfg(args), so its config cannot be resolved.")
        if self._parser is None:
            self._run_until_it_parses()

    @contextlib.contextmanager
    def _watching_parsers(self, stop: bool) -> Iterator[None]:
        def parse(parser: Any, *args: Any, **kwargs: Any) -> tuple[argparse.Namespace, list[str]]:
            self._parser = parser
            if stop:
                raise _Parsing
            return _Arguments(**{action.dest: action.default for action in parser._actions}), []

        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", parse), contextlib.suppress(_Parsing):
            yield

    def _run_until_it_parses(self) -> None:
        """Nearly every script builds its parser under `if __name__ == "__main__"`, which an import passes over."""
        tree = ast.parse(self._file.read_bytes())
        if not any(getattr(node, "attr", "") in ("parse_args", "parse_known_args") for node in ast.walk(tree)):
            return
        guarded = [node for node in tree.body if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)]
        body = ast.Module([statement for node in guarded for statement in node.body], [])
        with self._watching_parsers(stop=True):
            exec(compile(body, self._file, "exec"), vars(self._module))

    @property
    def _actions(self) -> dict[str, argparse.Action]:
        return {action.dest: action for action in self._parser._actions} if self._parser else {}

    def flag_name(self, typed: str) -> str:
        """As the script's `args` spells it."""
        names = {name.lower(): name for name, action in self._actions.items() if action.option_strings}
        if (name := typed.lower().replace("-", "_")) not in names:
            raise unknown(f"flag of {self._file}", typed, names.values())
        return names[name]

    def requires(self, flag: str) -> bool:
        return self._actions[flag].required

    def config(
        self,
        trainer: str,
        files: tuple[Path, Path | None],
        setup: Setup,
        flags: Mapping[str, Any],
        pairs: Mapping[str, Any],
    ) -> CfgNode:
        """`files` are the method's YAML and the data set's. `flags` are the script's own."""
        with tempfile.TemporaryDirectory() as folder:
            recipe, dataset = files[0].absolute(), files[1] or Path(folder, "dataset.yaml")
            if files[1] is None:
                dataset.write_text(yaml.safe_dump({"DATASET": {"NAME": setup.dataset.name}}))
            if (settings := read_yaml(recipe)).pop("RECIPE", None):  # a section of ours
                (recipe := Path(folder, recipe.name)).write_text(yaml.safe_dump(settings))
            usual = {
                "root": setup.root,
                "seed": setup.seed,
                "trainer": trainer,
                "config_file": str(recipe),
                "dataset_config_file": str(dataset),
                "eval_only": setup.evaluation,
            }
            pairs = {"DATASET.NUM_SHOTS": setup.shots, "DATASET.SUBSAMPLE_CLASSES": setup.classes, **pairs}
            with working_in(self._checkout), explaining(self._file), contextlib.redirect_stdout(io.StringIO()):
                cfg = self._setup_cfg(self._parse(usual | dict(flags)), pairs, setup.protocol)
        cfg.defrost()
        return cfg

    def _parse(self, values: Mapping[str, Any]) -> _Arguments:
        """The script's own parser supplies the defaults and the types."""
        if self._parser is None:
            return _Arguments(**values)
        words = []
        for name, value in values.items():
            if (action := self._actions.get(name)) and action.option_strings:
                words += _words(action, value)

        def refuse(message: str) -> NoReturn:
            raise UserError(f"{self._file}: {message}. Give a flag of its own as a pair: FLAGS.<name> VALUE.")

        with mock.patch.object(self._parser, "error", refuse):
            return _Arguments(**{**values, **vars(self._parser.parse_args(words))})

    def _setup_cfg(self, arguments: _Arguments, pairs: Mapping[str, Any], protocol: str) -> CfgNode:
        self._module.args = arguments  # some scripts read it as a global
        extended = get_cfg_default()
        try:
            with contextlib.suppress(TypeError):  # an `extend_cfg` with other parameters has no TASK
                if hasattr(self._module, "extend_cfg"):
                    self._module.extend_cfg(extended)
            if extended.get("TASK") in TASKS.values():  # how MMRL's scripts name the protocol
                pairs = {"TASK": TASKS[protocol], **pairs}
            arguments.opts = [word for key, value in pairs.items() for word in (key, _as_typed(value))]
            return self._module.setup_cfg(arguments)
        except (KeyError, ValueError, AssertionError) as error:  # yacs's complaints, and tables without this data set
            raise UserError(f"{self._file} does not accept these settings: {error!r}") from None


def _words(action: argparse.Action, value: Any) -> list[str]:
    flag, value = action.option_strings[0], literal(value) if action.nargs is not None else value
    if action.nargs == 0:  # a switch
        return [flag] if value != action.default and bool(value) == bool(action.const) else []
    return [flag, *map(str, value)] if isinstance(value, list | tuple) else [f"{flag}={value}"]


def _as_typed(value: Any) -> str:
    """yacs evaluates each word, so a text that looks like a number needs quotes."""
    return value if isinstance(value, str) and literal(value) == value else repr(value)
