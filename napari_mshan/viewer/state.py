"""One viewer's current slide, model and result. Docks send it commands and redraw from it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import pint
from psygnal import Signal

from napari_mshan.io.inputs import has_changed
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.progress import Progress
from napari_mshan.runs import BUNDLED
from napari_mshan.spectra.display import Display
from napari_mshan.viewer import layers
from napari_mshan.viewer.diagnosing import explain, run_diagnosis
from napari_mshan.viewer.hotspot_selection import HotspotSelection
from napari_mshan.viewer.layer_manager import LayerManager
from napari_mshan.viewer.layers import LayerData

if TYPE_CHECKING:
    from napari.components import ViewerModel

    from napari_mshan.diagnosis.result import Result


class Runner(Protocol):
    """Runs one job at a time, and gives its answer to `then`, which may be a generator."""

    progressed: Any
    failed: Any
    raised: Any
    busy_changed: Any

    @property
    def busy(self) -> bool: ...

    def start(self, job: Callable[[Progress], Any], then: Callable[[Any], Any]) -> None: ...

    def cancel(self) -> None: ...


class ViewerState:
    """The slide whose layers came last is current, however they were opened."""

    slide_changed = Signal()
    result_changed = Signal()
    band_changed = Signal()
    blind_changed = Signal()
    model_changed = Signal()

    def __init__(self, viewer: ViewerModel, new_runner: Callable[[], Runner]) -> None:
        self.viewer, self.layer_manager = viewer, LayerManager(viewer)
        self.hotspots = HotspotSelection(self.layer_manager)
        self.opener, self.diagnoser, self.loader = new_runner(), new_runner(), new_runner()
        """They open a slide, diagnose it, and fetch its result from the worklist."""
        self.display: Display | None = None
        self.slide: Slide | None = None
        self.result: Result | None = None
        self.results: dict[str, Result] = {}
        """This slide's results so far, by their model's checksum."""
        self.request: tuple[StrPath, dict[str, Any]] | None = None
        """What was last asked to open, and how, whether or not it opened."""
        self.model: str | None = "mshan"
        """What the Model box names. A result on screen is this model's."""
        self.model_chosen, self.device = False, "auto"
        self.offered: list[str] = []
        """The model files and runs that have been chosen."""
        self.seen: set[str] = set()
        """Fingerprints of the slides for which a model's answer was shown outside blind review."""
        self.band = 0
        self._hides: Callable[[Slide], bool] | None = None
        for runner in (self.opener, self.diagnoser, self.loader):
            runner.busy_changed.connect(self._tidy)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.dims.events.current_step.connect(self._on_step)
        if earlier := [
            layer for layer in self.layer_manager.layers() if layer.metadata.get("last")
        ]:
            self._adopt(earlier[-1].metadata["display"])

    def open(
        self, source: StrPath | Slide, then: Callable[[], None] | None = None, **options: Any
    ) -> None:
        """Read a slide in the background, then show it."""
        self.request = (source.path if isinstance(source, Slide) else source, options)

        def read(_: Progress) -> list[LayerData]:
            pint.get_application_registry()("µm")  # napari's units take long to load at first
            return layers.slide_layers(
                source if isinstance(source, Slide) else open_slide(source, **options)
            )

        def show(slide_layers: list[LayerData]) -> Iterator[None]:
            self._adopt(None)
            yield from self.layer_manager.show_slide(slide_layers)
            if (display := slide_layers[0][1]["metadata"]["display"]) is not self.display:
                self._adopt(display)
            if then:
                then()

        self.opener.start(read, show)

    def diagnose(self, device: str, model: str) -> None:
        """A slide whose files have changed is opened again first."""
        slide, display, others = self.slide, self.display, list(self.results.values())
        if not (slide and display):
            return

        def job(progress: Progress) -> tuple[Result, list[LayerData]] | None:
            if has_changed(slide):
                return None
            result = run_diagnosis(slide, model, device, progress)
            return result, explain(result, display, others)

        def show(answer: tuple[Result, list[LayerData]] | None) -> Iterator[None]:
            if answer:
                yield from self.show_result(*answer)
            else:
                self.reopen(lambda: self.diagnose(device, model))

        self.use_model(model)
        self.set_result(None, tidy=False)
        self.diagnoser.start(job, show)

    def show_invalid_maps(self, wanted: bool) -> None:
        """The maps of a result with no call are hidden unless they are asked for."""
        result, display = self.result, self.display
        self.diagnoser.cancel()
        if wanted and result and display:
            self.diagnoser.start(
                lambda _: explain(result, display, even_invalid=True),
                lambda overlays: self.show_result(result, overlays),
            )
        else:
            self.set_result(result)

    def reopen(self, then: Callable[[], None] | None = None) -> None:
        """For a slide whose files have changed: nothing of the old one stays on screen."""
        if slide := self.slide:
            self.open(slide.path, then, **slide.options)
            self.close_slide()

    def close_slide(self) -> None:
        self._adopt(None)

    @property
    def options(self) -> dict[str, Any]:
        """How the current slide was opened."""
        return dict(self.slide.options) if self.slide else {}

    @property
    def hidden(self) -> bool:
        """Whether blind review keeps the model's answer for this slide from view."""
        return bool(self.slide and self._hides and self._hides(self.slide))

    def blind(self, hides: Callable[[Slide], bool] | None) -> None:
        self._hides = hides
        if self.hidden and self.result:
            self.set_result(None)
        self.blind_changed.emit()

    def set_result(self, result: Result | None, *, tidy: bool = True) -> None:
        """Show a result with no overlays. Without `tidy`, their layers wait for the next result."""
        for _ in self.show_result(result, []):
            pass
        if tidy:
            self._tidy()

    def show_result(self, result: Result | None, overlays: list[LayerData]) -> Iterator[None]:
        """Show a result in steps, between which the window can draw."""
        if result and (self.hidden or not self._is_current(result.slide)):
            return
        self.hotspots.clear()
        self.layer_manager.release(
            self.layer_manager.layers(layers.UNASSESSED, layers.PROTOTYPES, *layers.OVERLAYS)
        )
        self.result = result
        if result and not self._hides:
            self.seen.add(result.slide.fingerprint)
        self.layer_manager.caption(self.slide, bool(result and result.model.card.simulated))
        for data in overlays:
            self.layer_manager.add(data)
            yield
            if self.result is not result:
                return
        if result:
            self.results[result.model.checksum] = result
        self.result_changed.emit()
        if result and result.valid and self.display:
            yield
            if self.result is result:
                self.hotspots.begin(result, self.display)

    @property
    def explained(self) -> bool:
        """Whether the result's overlays are in the viewer."""
        return bool(self.layer_manager.layers(layers.EVIDENCE))

    def set_pixel_size(self, micrometres: float | None) -> None:
        """The size bears on the call, so the result goes. It also sets a scan's tiles."""
        if self.slide and self.slide.scan:
            self.open(self.slide.path, pixel_size=micrometres)
        elif self.slide and micrometres != self.slide.pixel_size:
            options = {
                k: v
                for k, v in (self.options | {"pixel_size": micrometres}).items()
                if v is not None
            }
            self.slide = replace(self.slide, pixel_size=micrometres, options=options)
            self.layer_manager.set_scale(micrometres)
            self._announce_slide()

    def use_model(self, source: str | None, *, again: bool = False) -> None:
        """With `again`, a model that is already chosen is read anew."""
        self.model_chosen = True
        if source and source not in (*BUNDLED, *self.offered):
            self.offered.append(source)
        if again or source != self.model:
            self.model = source
            self._cancel_results()
            self.set_result(None)
            self.model_changed.emit()

    def show_band(self, band: int) -> None:
        for layer in self.layer_manager.layers(layers.BANDS):
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, band)
            layer.visible = True

    def pin_band(self) -> None:
        if self.display:
            display, band = self.display, self.band
            options = {"name": display.label(band), "contrast_limits": display.limits(band)}
            self.layer_manager.add_picture(
                layers.image_layer(display, layers.DERIVED, display.bands[band], **options)
            )

    def _is_current(self, slide: Slide) -> bool:
        """A model may have cut the current scan into tiles of its own resolution."""
        return self.slide is not None and (slide.scan or slide) is (self.slide.scan or self.slide)

    def _on_inserted(self, event: Any) -> None:
        tag = event.value.metadata
        if tag.get("last") and tag.get("display") not in (None, self.display):
            self._adopt(tag["display"])

    def _on_removed(self) -> None:
        if self.display and not self.layer_manager.layers(layers.COLOUR, layers.BANDS):
            # napari may be emptying the list, so the slide's other layers are left to it.
            self.display = self.slide = self.result = None
            self.hotspots.clear(remove_layer=False)
            self.layer_manager.caption(None)
            self._cancel_results()
            self.slide_changed.emit()
            self.result_changed.emit()

    def _adopt(self, display: Display | None) -> None:
        self.display = self.slide = None
        self.layer_manager.keep_only(display)
        if display:
            for layer in self.layer_manager.layers(layers.BANDS):
                self.band = display.default_rgb[1]
                self.viewer.dims.set_point(self.viewer.dims.ndim - 3, self.band)
                # napari sizes the slider's label only when the axes are laid out anew.
                self.layer_manager.label_slider(layer, display.label(display.count - 1))
                self.viewer.dims.events.order(value=self.viewer.dims.order)
                self.layer_manager.label_slider(layer, display.label(self.band))
            self.display, self.slide = display, display.slide
            self.layer_manager.set_scale(display.slide.pixel_size)
        self._announce_slide()

    def _announce_slide(self) -> None:
        self.results = {}
        self._cancel_results()
        self.set_result(None)
        self.slide_changed.emit()

    def _cancel_results(self) -> None:
        self.diagnoser.cancel()
        self.loader.cancel()

    def _tidy(self, *_: object) -> None:
        """Once no job is left to fill them, unused layers go."""
        if not (self.opener.busy or self.diagnoser.busy or self.loader.busy):
            self.layer_manager.remove_unused()

    def _on_step(self) -> None:
        for layer in self.layer_manager.layers(layers.BANDS):
            if (
                self.display
                and (band := min(max(round(self.viewer.dims.point[-3]), 0), self.display.count - 1))
                != self.band
            ):
                self.band = band
                layer.contrast_limits = layer.contrast_limits_range = self.display.limits(band)
                if not layer.visible:  # or the slider would seem to do nothing
                    layer.visible = True
                self.layer_manager.label_slider(layer, self.display.label(band))
                self.band_changed.emit()
