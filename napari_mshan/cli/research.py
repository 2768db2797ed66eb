"""`mshan sweep`, `compare` and `bands`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mshan.cli.console import print_table, reporting, warn
from napari_mshan.cli.options import Device, given, with_settings
from napari_mshan.errors import InputError
from napari_mshan.runs import Run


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
    device: Device = None,
    **options: Any,
) -> None:
    """Train several architectures or ablations on the same splits and seed, and compare them."""
    from napari_mshan.training import sweeps

    with reporting() as progress:
        runs = sweeps.sweep(
            cohort,
            out,
            sweeps.named_variants(variants),
            device=device,
            progress=progress,
            **given(options),
        )
    typer.echo(f"The normal class is {runs[0].read_metrics()['classes'][0]}.")
    if len(runs) == 1:
        warn(runs[0].read_metrics()["warnings"])
    else:
        _compare(runs, out / "comparison.html")


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders. The first is the reference.")],
    out: Annotated[
        Path | None, typer.Option(help="The page to write, in place of one in the first run.")
    ] = None,
) -> None:
    """Compare runs on the same test slides, with paired tests."""
    page = out or runs[0]
    _compare(list(map(Run, runs)), page if page.suffix == ".html" else page / "comparison.html")


def bands(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    cohort: Annotated[Path | None, typer.Option(help="The run's table, if it has moved.")] = None,
    select: Annotated[
        str | None, typer.Option(help="Retrain on the best bands, for counts such as 4,8,16.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Where to write, in place of RUN/bands.")] = None,
    device: Device = None,
) -> None:
    """Show which wavelengths a run's model uses, over its cohort."""
    from napari_mshan.evaluation.cohort_bands import cohort_bands
    from napari_mshan.training.band_selection import fewer_bands

    folder = out or run / "bands"
    if select:
        if not all(count.strip().isdecimal() for count in select.split(",")):
            raise InputError(f"--select must look like 4,8,16, not {select!r}")
        with reporting() as progress:
            table, warnings = fewer_bands(
                Run(run),
                list(map(int, select.split(","))),
                folder,
                cohort,
                device=device,
                progress=progress,
            )
        warn(warnings)
        typer.echo(
            "On simulated test slides:"
            if Run(run).read_metrics()["simulated"]
            else "On the test slides:"
        )
        print_table(table)
        typer.echo(folder / "fewer-bands.png")
        return
    with reporting() as progress:
        analysis = cohort_bands(Run(run), cohort, device=device, progress=progress)
    warn(analysis.warnings)
    model_bands = analysis.model.card.acquisition.bands
    top = ", ".join(
        f"{model_bands.axis[band]:.0f}" for band in analysis.attention[0].argsort()[::-1][:8]
    )
    unit = "bands" if model_bands.wavelengths is None else "wavelengths (nm)"
    typer.echo(f"{analysis.caption}. Top {unit}: {top}")
    typer.echo("\n".join(map(str, analysis.write(folder))))


def _compare(runs: Sequence[Run], page: Path) -> None:
    from napari_mshan.evaluation import comparison

    compared = comparison.compare(runs)
    compared.write(page)
    warn(compared.warnings)
    print_table(compared.table)
    typer.echo(f"{compared.caption} {comparison.METHOD}\nROC curves: {page}")
