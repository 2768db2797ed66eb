"""`mshan train` as a child process: viewing never waits for it, and stopping it is always safe."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, QProcess, QProcessEnvironment, Signal


class TrainingProcess(QObject):
    progressed = Signal(str, int, int)
    announced = Signal(str)
    """Where it trains."""
    ended = Signal(bool, str)
    """Whether the run finished, and if not, why."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.process = QProcess(self)
        self.process.readyReadStandardOutput.connect(self._read)
        self.process.finished.connect(self._finish)
        self.process.errorOccurred.connect(self._fail_to_start)
        environment = QProcessEnvironment.systemEnvironment()
        environment.insert("PYTHONIOENCODING", "utf-8")
        self.process.setProcessEnvironment(environment)
        parent.destroyed.connect(self._abandon)
        self._stopped, self._error = False, ""
        self._stage = ("", 0, 0.0)
        self.seconds_left: float | None = None

    @property
    def running(self) -> bool:
        return self.process.state() != QProcess.ProcessState.NotRunning

    def start(self, cohort: Path, out: Path, options: dict[str, Any]) -> None:
        """The child ends by itself when its standard input closes, even if napari crashes."""
        flags = []
        for name, value in options.items():
            flag = name.replace("_", "-")
            flags.append(
                f"--{'no-' * (not value)}{flag}" if isinstance(value, bool) else f"--{flag}={value}"
            )
        self._stopped, self._error, self._stage = False, "", ("", 0, 0.0)
        command = [
            "-P",
            "-m",
            "napari_mshan",
            "train",
            "--child",
            f"--out={out}",
            *flags,
            "--",
            str(cohort),
        ]
        self.process.start(sys.executable, command)

    def stop(self) -> None:
        if self.running:
            self._stopped = True
            self.process.kill()
            self.process.waitForFinished(2000)

    def _abandon(self) -> None:
        """The window is going, and nothing is left to tell."""
        self.process.blockSignals(True)
        self.stop()

    def _read(self) -> None:
        latest = None
        while self.process.canReadLine():
            line = bytes(self.process.readLine())
            if line.startswith(b'{"'):
                report = json.loads(line)
                latest, self._error = report.get("progress"), report.get("error", "")
                if "device" in report:
                    self.announced.emit(report["device"])
        if latest:
            stage, done, total = latest
            if stage != self._stage[0]:
                self._stage = (stage, done, time.monotonic())
            _, first, since = self._stage
            self.seconds_left = (
                (time.monotonic() - since) / (done - first) * (total - done)
                if done > first
                else None
            )
            self.progressed.emit(stage, done, total)

    def _finish(self, code: int, status: QProcess.ExitStatus) -> None:
        said = bytes(self.process.readAllStandardError()).decode(errors="replace").strip()
        if code == 0 and status == QProcess.ExitStatus.NormalExit:
            self.ended.emit(True, "")
        elif self._stopped:
            self.ended.emit(False, "Stopped. Resume goes on from the last whole epoch.")
        else:
            last_line = said.rpartition("\n")[2]
            self.ended.emit(False, self._error or f"Training ended early. {last_line}")

    def _fail_to_start(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self.ended.emit(False, f"Training could not start: {self.process.errorString()}")
