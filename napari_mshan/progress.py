"""How long jobs report: a plain callback, which may raise to cancel the job."""

from collections.abc import Callable, Iterable, Iterator, Sequence

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the steps done and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def with_progress[T](items: Sequence[T], stage: str, progress: Progress) -> Iterator[T]:
    """Yield the items, reporting before each and after the last."""
    for done, item in enumerate(items):
        progress(stage, done, len(items))
        yield item
    progress(stage, len(items), len(items))


def following[T](answers: Iterable[T], count: int, stage: str, progress: Progress) -> Iterator[T]:
    """Yield `count` answers as they come, reporting at the start and after each."""
    progress(stage, 0, count)
    for done, answer in enumerate(answers, 1):
        yield answer
        progress(stage, done, count)
