"""One 5 GB cube, and one slide in each interleave. All are made from a simulated field.

xvfb-run python -m benchmarks.large
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import best_of, watched
from benchmarks.window import report, started
from napari_mshan import diagnose, load_model, open_cube, open_slide
from napari_mshan.io.envi import STORED_AXES
from napari_mshan.phantom.cohort import Phantom


def interleaves(field, scratch):
    model, header = load_model(), field.path.read_text()
    for interleave, axes in STORED_AXES.items():
        (folder := scratch / interleave).mkdir()
        values = np.ascontiguousarray(field.data.transpose(axes))
        for number in range(4):
            values.tofile(folder / f"{number}.raw")
            (folder / f"{number}.hdr").write_text(header.replace("= bil", f"= {interleave}"))
        seconds = best_of(lambda source=folder: diagnose(source, model))
        print(f"{interleave}: {seconds:.2f} s for 4 fields")


def five_gigabytes(field, scratch):
    with (scratch / "large.raw").open("wb") as file:
        strip = np.tile(field.data.transpose(1, 0, 2), 9)
        for _ in range(6):
            strip.tofile(file)
        del strip
    path = scratch / "large.hdr"
    path.write_text(field.path.read_text().replace("= 696", "= 4176").replace("= 520", "= 4680"))
    print(
        f"opening {(scratch / 'large.raw').stat().st_size / 1e9:.1f} GB: "
        f"{best_of(lambda: open_slide(path), 1):.3f} s"
    )
    with watched() as cost:
        diagnose(path)
    print(f"diagnosing it: {cost.seconds:.1f} s, {cost.gigabytes:.2f} GB")
    with watched() as cost:
        viewer, dock = started()
        report("viewing it", lambda: dock.state.open(path), lambda: not dock.state.opener.busy)
        report("diagnosing it in the window", dock.run.click, lambda: not dock.state.diagnoser.busy)
        viewer.close()
    print(f"the window's peak: {cost.gigabytes:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Phantom(1, 1).write_slide(1, Path(temporary, "source"))
        for job in (interleaves, five_gigabytes):
            job(open_cube(Path(temporary, "source/field01.hdr")), Path(temporary))
