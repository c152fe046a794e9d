"""Cannot be imported on a worker that has lost its licence."""

import os

if os.path.exists("/tmp/broken") or os.path.exists(f"broken {os.environ.get('GYMFLEET_WORKER')}"):
    raise OSError("this pod has lost its licence")
