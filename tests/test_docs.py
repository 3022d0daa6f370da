"""The manual's `bash` and `python` examples, as typed, in a copy of the checkout that defaults to the tiny CLIP.

Examples that need a GPU, a cluster, a download or someone else's code are fenced as `sh`.
"""

import os
import re
import shutil
import sys

import pytest

from a3b2.photos.candidates import BACKBONE
from tests.lab import ON_FEATURES, REPO, SHIPPED, copy_checkout, replace_in, resolve, trainer_for

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(bash|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The tutorial has a test of its own.
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text()) and page.name != "tutorial.md"]
SLOW = ("protocols.md", "inspect.md")  # quicker tests cover their commands


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW)) for page in WITH_EXAMPLES]
)
def test_examples_run(page, lab, tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    replace_in(checkout / "configs/defaults.yaml", "NAME: ViT-B/16", f"NAME: {lab.backbone}")
    replace_in(checkout / "a3b2/photos/candidates.py", BACKBONE, str(lab.backbone))
    shutil.copytree(lab.root / "dtd/images", checkout / "photos")
    programs = checkout / ".venv/bin"
    programs.mkdir(parents=True)
    (programs / "activate").touch()
    for name, arguments in (("python", ""), ("a3b2", "-m a3b2")):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    lab.output = checkout / "output"
    if page.name == "tables.md":
        lab.run(["a3b2", "zsclip"], "digits")

    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    for language, code in EXAMPLE.findall(page.read_text()):
        if saved := re.match(r"# (\w+\.py)\n", code):
            (checkout / saved[1]).write_text(code)
            continue
        command = ("bash", "-euc", code) if language == "bash" else (sys.executable, "-c", code)
        assert "Traceback" not in lab.process(*command, cwd=checkout, PATH=path, OUTPUT="output")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_table_of_methods_is_true():
    text = (REPO / "docs/methods.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)` \| [^|]+ \| ([\d,]+) \|([^|]*)\|", text, re.MULTILINE)
    assert sorted(row[0] for row in rows) == sorted(set(SHIPPED) - set(ON_FEATURES))
    for method, trainer_name, count, budget in rows:
        trainer, cfg = trainer_for(method, ("cat", "dog")), resolve(method).cfg
        assert type(trainer).__name__ == trainer_name
        assert f"{sum(tensor.numel() for tensor in trainer.trainable().values()):,}" == count
        length = cfg.OPTIM.MAX_EPOCH or f"{cfg.OPTIM.STEPS_PER_SHOT} steps a shot"
        assert not trainer.trains or budget.strip() == f"{length}, {cfg.DATALOADER.TRAIN_X.BATCH_SIZE}"
        own = [paragraph for paragraph in text.split("\n\n") if f"`{trainer.node_name()}`:" in paragraph]
        inherited = type(trainer).__base__.options
        page = REPO / f"docs/{method.replace('_', '-')}.md"
        listed = page.read_text() if page.exists() else "".join(own)
        assert all(f"`{option}`" in listed for option in trainer.options if option not in inherited), method
