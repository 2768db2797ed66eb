"""Diagnosing listed slides once, and getting the stored result back."""

from dataclasses import asdict

from napari_mshan.diagnosis.pipeline import diagnose
from napari_mshan.diagnosis.result import Result
from napari_mshan.io.inputs import result_key, slide_key
from napari_mshan.io.slide import Slide
from napari_mshan.models.model import load_model
from napari_mshan.progress import Progress
from napari_mshan.review.serialisation import pack, unpack
from napari_mshan.review.store import Store
from napari_mshan.review.worklist import SlideStatus


class ResultCache:
    def __init__(self, store: Store, model: str, device: str | None) -> None:
        self.store, self.model, self.device = store, load_model(model), device

    def status(self, path: str, slide: Slide, progress: Progress) -> SlideStatus:
        if summary := self.store.summary(*self._key(path, slide)):
            return SlideStatus(**summary)
        return self._diagnose(path, slide, progress)[1]

    def result(self, path: str, slide: Slide, progress: Progress) -> Result:
        if content := self.store.content(*self._key(path, slide)):
            return unpack(content, slide, self.model)
        return self._diagnose(path, slide, progress)[0]

    def _key(self, path: str, slide: Slide) -> tuple[str, str, str]:
        return path, self.model.checksum, result_key(slide, self.model.card.cautions)

    def _diagnose(self, path: str, slide: Slide, progress: Progress) -> tuple[Result, SlideStatus]:
        key = self._key(path, slide)  # taken first, so that a change meanwhile voids the result
        result = diagnose(slide, self.model, device=self.device, progress=progress)
        normal = self.model.classes[0]
        status = SlideStatus(
            slide.fingerprint,
            diagnosed=True,
            call=result.call,
            normal=result.call == normal,
            probability=1 - result.probabilities[normal] if result.probabilities else None,
            reasons=" ".join(result.reasons),
            notes=" ".join(result.notes),
            model=self.model.checksum,
            classes=self.model.classes,
            positive=result.positive,
            cautions=self.model.card.cautions,
            inputs=slide_key(slide),
            model_name=self.model.name,
        )
        self.store.keep_result(*key, asdict(status), pack(result))
        return result, status
