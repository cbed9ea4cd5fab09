import os
from pathlib import Path

pytest_plugins = ["pytester"]

# pytester gives each of its runs an empty home, where the kit would be built anew.
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
