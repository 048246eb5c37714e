"""A job that can be preempted: it saves on SIGTERM, and resumes from what it saved."""

import os
import signal
import sys
import time
from pathlib import Path

checkpoint = Path(os.environ["APPORTION_CHECKPOINT_DIR"], "step")
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
told_to_stop = False


def note_sigterm(*_: object) -> None:
    global told_to_stop
    told_to_stop = True


def save() -> None:
    draft = checkpoint.with_suffix(".new")
    draft.write_text(str(step))
    draft.replace(checkpoint)  # So that SIGKILL never leaves half of one.
    Path(os.environ["APPORTION_CHECKPOINT_MARK"]).touch()


signal.signal(signal.SIGTERM, note_sigterm)
begins = f"resumes from step {step}" if step else "starts from nothing"
print(f"attempt {os.environ['APPORTION_ATTEMPT']} {begins}", end=" ")
print(f"on GPUs {os.environ['CUDA_VISIBLE_DEVICES']}")
while not Path(sys.argv[1]).exists():  # The demo says when the training has converged.
    time.sleep(0.1)
    step += 1
    if told_to_stop:
        save()
        print(f"SIGTERM: saved step {step}")
        sys.exit(143)
print(f"finished at step {step}")
