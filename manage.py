#!/usr/bin/env python
import os
from pathlib import Path

from agentplatform.cli import main

if __name__ == "__main__":
    # Keep the data directory inside the checkout, so that two checkouts never share data.
    os.environ.setdefault("AGENTPLATFORM_DATA_DIR", str(Path(__file__).resolve().parent / ".data"))
    main()
