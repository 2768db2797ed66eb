"""`mshan sweep`, `compare` and `bands`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_mshan.cli.console import print_table, reporting, warn
from napari_mshan.cli.options import Device, Source, expanded, given, with_settings
from napari_mshan.errors import InputError
from napari_mshan.progress import with_progress
from napari_mshan.runs import Run

if TYPE_CHECKING:
    from napari_mshan.evaluation.analysis import Analysis

OtherCohort = Annotated[Path | None, typer.Argument(metavar="COHORT", help="Another cohort.")]
MovedCohort = Annotated[Path | None, typer.Option(help="The run's table, if it has moved.")]
Out = Annotated[Path | None, typer.Option(help="Where to write, in place of a folder in the run.")]


@with_settings
def sweep(
    cohort: Annotated[Path, typer.Argument(help="A cohort table.")],
    variants: Annotated[
        list[str],
        typer.Argument(
            help="Architectures, ablations such as dsagl-no-fasa, or a group: architectures, "
            "mshan-ablations, dsagl-ablations."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A folder for the runs. A stopped sweep goes on.")],
    seeds: Annotated[str | None, typer.Option(help="Repeat each for seeds such as 0,1,2.")] = None,
    own_encoders: Annotated[
        bool, typer.Option("--own-encoders", help="Each architecture keeps its own learnt encoder.")
    ] = False,
    device: Device = None,
    **options: Any,
) -> None:
    """Train several architectures or ablations on the same splits and seeds, and compare them."""
    from napari_mshan.training import sweeps
    from napari_mshan.training.cost import write_cost

    with reporting() as progress:
        runs = sweeps.sweep(
            cohort,
            out,
            sweeps.named_variants(variants),
            seeds=_numbers(seeds, "--seeds", "0,1,2") if seeds else (),
            own_encoders=own_encoders,
            device=device,
            progress=progress,
            **given(options),
        )
        for run in with_progress(runs, "Counting operations", progress):
            write_cost(run.repeats[0])
    metrics = runs[0].repeats[0].read_metrics()
    typer.echo(f"The normal class is {metrics['classes'][0]}.")
    if len(runs) == 1:
        warn(metrics["warnings"])
    else:
        _compare(runs, out / "comparison.html")


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders. The first is the reference.")],
    out: Annotated[
        Path | None, typer.Option(help="The page to write, in place of one in the first run.")
    ] = None,
) -> None:
    """Compare runs on the same test slides, with paired tests."""
    runs = list(map(Path, expanded(runs)))
    page = out or runs[0]
    _compare(list(map(Run, runs)), page if page.suffix == ".html" else page / "comparison.html")


def bands(
    run: Source,
    other: OtherCohort = None,
    cohort: MovedCohort = None,
    select: Annotated[
        str | None, typer.Option(help="Choose the best bands, for counts such as 4,8,16.")
    ] = None,
    retrain: Annotated[bool, typer.Option(help="Measure each count by retraining.")] = True,
    out: Out = None,
    device: Device = None,
) -> None:
    """Show which wavelengths a model uses, over its own cohort or another."""
    from napari_mshan.evaluation import cohort_bands

    folder = _folder(run, out, "bands", other)
    if select:
        _select(run, select, other or cohort, folder, retrain, device)
        return
    with reporting() as progress:
        analysis = cohort_bands.bands(run, other or cohort, device=device, progress=progress)
    _print(analysis, analysis.write(folder))


def prototypes(
    run: Source, other: OtherCohort = None, out: Out = None, device: Device = None
) -> None:
    """Show MS-HAN's prototypes: their nearest tiles, spectra and shares by class."""
    from napari_mshan.analyses.prototypes import prototypes

    with reporting() as progress:
        analysis = prototypes(run, other, device=device, progress=progress)
    _print(analysis, analysis.save_figures(_folder(run, out, "prototypes", other)))


def embeddings(
    run: Source,
    other: OtherCohort = None,
    tiles_per_slide: Annotated[int, typer.Option(help="0 for every tile.")] = 1000,
    out: Out = None,
    device: Device = None,
) -> None:
    """Export and plot tile and slide embeddings, with the cohort's columns."""
    from napari_mshan.analyses.embeddings import embeddings

    with reporting() as progress:
        analysis = embeddings(
            run, other, tiles_per_slide=tiles_per_slide or None, device=device, progress=progress
        )
    _print(analysis, analysis.save_figures(_folder(run, out, "embeddings", other)))


def _folder(run: str, out: Path | None, name: str, other: Path | None) -> Path:
    """In the run, or for a model that has none, in the working directory."""
    name += f"-{other.absolute().parent.name}-{other.stem}" if other else ""
    return out or (Path(run, name) if Path(run).is_dir() else Path(f"{Path(run).stem}-{name}"))


def _print(analysis: Analysis, files: Sequence[Path]) -> None:
    warn(analysis.warnings)
    typer.echo("\n".join([*analysis.describe(), *map(str, files)]))


def _select(
    run: str, counts: str, cohort: Path | None, folder: Path, retrain: bool, device: str | None
) -> None:
    from napari_mshan.training.band_selection import select_bands

    sizes = _numbers(counts, "--select", "4,8,16")
    with reporting() as progress:
        selection = select_bands(
            run, sizes, cohort, out=folder, retrain=retrain, device=device, progress=progress
        )
    _print(selection, [])
    typer.echo(selection.order.iloc[:, :5].round(3).to_string(index=False))
    if selection.accuracy is not None:
        typer.echo(f"On {'simulated ' * selection.simulated}{selection.kind} slides:")
        typer.echo(selection.accuracy.round(3).to_string(index=False))
    typer.echo(folder)


def _numbers(text: str, option: str, example: str) -> list[int]:
    if not all(number.strip().isdecimal() for number in text.split(",")):
        raise InputError(f"{option} must look like {example}, not {text!r}")
    return list(map(int, text.split(",")))


def _compare(runs: Sequence[Run], page: Path) -> None:
    from napari_mshan.evaluation import comparison

    compared = comparison.compare(*runs)
    compared.write(page)
    warn(compared.warnings)
    for table in compared.text_tables:
        print_table(table)
    typer.echo(f"{compared.caption} {comparison.METHOD}\nROC curves: {page}")
