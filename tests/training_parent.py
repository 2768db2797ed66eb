"""Starts, stops and resumes training as the Train dock does, with no window."""

import sys
from pathlib import Path

from qtpy.QtCore import QCoreApplication, QTimer

from napari_mshan.gui.training_process import TrainingProcess

cohort, out = map(Path, sys.argv[1:])
application = QCoreApplication([])
training = TrainingProcess(application)


def stop(stage, done, total):
    if stage == "Training" and done:
        training.progressed.disconnect()
        training.stop()


def resume():
    training.announced.connect(print)
    training.start(cohort, out, {"resume": True, "device": "cpu"})


def ended(finished, message):
    print("finished" if finished else message)
    QTimer.singleShot(0, resume if message.startswith("Stopped") else application.quit)


training.progressed.connect(stop)
training.ended.connect(ended)
training.start(cohort, out, {"epochs": 2, "encoder": "spectral", "device": "cpu"})
application.exec()
