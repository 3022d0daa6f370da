import math
import tempfile
from pathlib import Path

import click
import open_clip
import safetensors.torch
import torch
from tabulate import tabulate

from a3b2.cli import plain_errors
from a3b2.cli.options import numbers, words
from a3b2.engine import hardware
from a3b2.runs.methods import find_methods
from benchmarks.interfaces import compare_interfaces
from benchmarks.measure import matrix_rate
from benchmarks.methods import Bench, Row, with_geometric_mean
from benchmarks.subjects import CASES, Spec


def show(title: str, rows: list[Row]) -> None:
    known = [{key: v for key, v in row.items() if v != "" and (isinstance(v, str) or math.isfinite(v))} for row in rows]
    columns = [key for key in {**rows[0], **rows[-1]} if any(key in row for row in known)]
    cells = [[row.get(key) for key in columns] for row in known]
    click.echo(f"\n{title}\n\n{tabulate(cells, columns, 'pipe', floatfmt='.2f')}")


@click.command()
@click.option("--peer", "peers", multiple=True, type=Path, help="An authors' checkout or trainer file. Repeatable.")
@click.option("--methods", help="By default A3B2 and every method that has a reference case.")
@click.option("--classes", default="10,50,500,1000", show_default=True)
@click.option("--parts", default="methods,table,interfaces", show_default=True)
@click.option("--test-images", default=100, show_default=True, help="The authors' test batch is 100.")
@click.option("--repeats", default=3, show_default=True, help="The best of this many steps counts.")
@click.option("--alone", is_flag=True, help="Time no peer: at 500 classes and more, most do not fit in memory.")
@click.option("--backbone", default="ViT-B/16", show_default=True)
@click.option("--random-weights", is_flag=True, help="Seeded ones, for a machine without the real ones.")
def main(
    peers: tuple[Path, ...],
    methods: str,
    classes: str,
    parts: str,
    test_images: int,
    repeats: int,
    alone: bool,
    backbone: str,
    random_weights: bool,
) -> None:
    """Time our methods and a peer in turn, and print how many times faster ours are."""
    with plain_errors(), tempfile.TemporaryDirectory() as scratch:
        settings = {"MODEL.BACKBONE.NAME": backbone}
        if random_weights:
            torch.manual_seed(0)
            settings["MODEL.BACKBONE.WEIGHTS"] = file = f"{scratch}/random.safetensors"
            safetensors.torch.save_file(open_clip.create_model("ViT-B-16").state_dict(), file)
        catalog, counts = find_methods(), numbers(classes, (10, 50, 500, 1000), "--classes")
        names = words(methods) if methods else ["a3b2", *sorted(case.stem for case in CASES.glob("*.json"))]
        chosen = [Spec(method, settings) for method in catalog.select(names)]
        device = hardware.pick_device(chosen[0].run("digits").cfg)
        precision = hardware.pick_precision("auto", device)
        bench = Bench(peers, precision, matrix_rate(device, hardware.DTYPES[precision]), test_images, repeats, alone)
        click.echo(
            f"{hardware.describe(device)}, torch {torch.__version__}: {bench.rate / 1e9:.0f} GFLOP/s in {precision}"
        )
        if "methods" in parts:
            for count in counts:
                show(f"{count} classes", with_geometric_mean([bench.compare(spec, count) for spec in chosen]))
        if "table" in parts:
            show(
                "EuroSAT base-to-novel, 3 seeds: both sides projected from measured rates", bench.project_table(chosen)
            )
        if "interfaces" in parts:
            show("Interfaces", compare_interfaces(Spec(catalog.find("zsclip"), settings), counts, test_images))


main()
