"""One viewer's current slide and result, which all docks share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pint
from qtpy.QtCore import QObject, Signal

from napari_mshan.gui import layers
from napari_mshan.gui.layer_manager import LayerManager
from napari_mshan.gui.layers import LayerData
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.tour import HotspotTour
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.progress import Progress
from napari_mshan.runs import BUNDLED
from napari_mshan.spectra.display import Display

if TYPE_CHECKING:
    from napari import Viewer

    from napari_mshan.diagnosis.result import Result

_SESSIONS: weakref.WeakKeyDictionary[Viewer, Session] = weakref.WeakKeyDictionary()


def session_of(viewer: Viewer) -> Session:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands docks a proxy
    if viewer not in _SESSIONS:
        _SESSIONS[viewer] = Session(viewer)
    return _SESSIONS[viewer]


class Session(QObject):
    """The slide whose layers came last is current, however they were opened."""

    slide_changed = Signal()
    result_changed = Signal()
    band_changed = Signal()
    blind_changed = Signal()
    model_changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = weakref.proxy(viewer)
        self.stage, self.opener = LayerManager(self.viewer, self), TaskRunner(self)
        self.tour = HotspotTour(self.stage, self)
        self.display: Display | None = None
        self.slide: Slide | None = None
        self.result: Result | None = None
        self.results: dict[str, Result] = {}
        """This slide's results so far, by their model's checksum."""
        self.request: tuple[StrPath, dict[str, Any]] | None = None
        """What was last asked to open, and how, whether or not it opened."""
        self.model: str | None = "mshan"
        """What every Model box names. A result on screen is this model's."""
        self.model_chosen = False
        self.offered: list[str] = []
        """The model files and runs that have been chosen."""
        self.seen: set[str] = set()
        """Fingerprints of the slides for which a model's answer was shown outside blind review."""
        self.band = 0
        self._hides: Callable[[Slide], bool] | None = None
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.dims.events.current_step.connect(self._on_step)
        if earlier := [own for own in self.stage.layers() if own.metadata.get("last")]:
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

        def show(found: list[LayerData]) -> Iterator[None]:
            self._adopt(None)
            yield from self.stage.enter(found)
            if then:
                then()

        self.opener.start(read, show)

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

    def set_result(self, result: Result | None) -> None:
        """Show a result with no overlays."""
        for _ in self.showing(result, []):
            pass

    def showing(self, result: Result | None, overlays: list[LayerData]) -> Iterator[None]:
        """Show a result in steps, between which the window can draw."""
        if result and (self.hidden or not self._is_current(result.slide)):
            return
        self.tour.clear()
        self.stage.remove(self.stage.layers(*layers.OVERLAYS))
        self.result = result
        if result and not self._hides:
            self.seen.add(result.slide.fingerprint)
        self.stage.caption(self.slide, bool(result and result.model.card.simulated))
        for data in overlays:
            layer = self.stage.add(data)
            yield
            layer.colorbar.visible = layer.metadata["role"] != layers.DISAGREEMENT
            yield
            if self.result is not result:
                return
        if result:
            self.results[result.model.checksum] = result
        self.result_changed.emit()
        if result and result.valid and self.display:
            yield
            if self.result is result:
                self.tour.begin(result, self.display)

    @property
    def explained(self) -> bool:
        """Whether the result's overlays are in the viewer."""
        return bool(self.stage.layers(layers.EVIDENCE))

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
            self.results = {}
            self.set_result(None)
            self.stage.set_scale(micrometres)
            self.slide_changed.emit()

    def use_model(self, source: str | None, *, again: bool = False) -> None:
        """With `again`, a model that is already chosen is read anew."""
        self.model_chosen = True
        if source and source not in (*BUNDLED, *self.offered):
            self.offered.append(source)
        if again or source != self.model:
            self.model = source
            self.set_result(None)
            self.model_changed.emit()

    def show_band(self, band: int) -> None:
        for layer in self.stage.layers(layers.BANDS):
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, band)
            layer.visible = True

    def pin_band(self) -> None:
        if self.display:
            display, band = self.display, self.band
            options = {"name": display.label(band), "contrast_limits": display.limits(band)}
            self.stage.add_picture(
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
        if self.display and not self.stage.layers(layers.COLOUR, layers.BANDS):
            # napari may be emptying the list, so the slide's other layers are left to it.
            self.display = self.slide = self.result = None
            self.tour.clear(remove_layer=False)
            self.stage.caption(None)
            self.slide_changed.emit()
            self.result_changed.emit()

    def _adopt(self, display: Display | None) -> None:
        self.display = self.slide = None
        self.stage.keep_only(display)
        self.results = {}
        if display:
            for layer in self.stage.layers(layers.BANDS):
                self.band = display.default_rgb[1]
                self.viewer.dims.set_point(self.viewer.dims.ndim - 3, self.band)
                # napari sizes the slider's label only when the axes are laid out anew.
                self.stage.label_slider(layer, display.label(display.count - 1))
                self.viewer.dims.events.order(value=self.viewer.dims.order)
                self.stage.label_slider(layer, display.label(self.band))
            self.display, self.slide = display, display.slide
            self.stage.set_scale(display.slide.pixel_size)
        self.set_result(None)
        self.slide_changed.emit()

    def _on_step(self) -> None:
        for layer in self.stage.layers(layers.BANDS):
            if (
                self.display
                and (band := min(max(round(self.viewer.dims.point[-3]), 0), self.display.count - 1))
                != self.band
            ):
                self.band = band
                layer.contrast_limits = layer.contrast_limits_range = self.display.limits(band)
                if not layer.visible:  # or the slider would seem to do nothing
                    layer.visible = True
                self.stage.label_slider(layer, self.display.label(band))
                self.band_changed.emit()
