"""Says which folders this interpreter needs in order to start and to import its packages."""

from __future__ import annotations

import json
import site
import sys


def main() -> None:
    # setuptools installs an editable package as an import hook, with no entry on the path.
    hooks = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    layout = {
        "executable": sys.executable,
        "prefixes": [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
        "path": sys.path,
        "editable": [path for hook in hooks for path in getattr(hook, "MAPPING", {}).values()],
        "user_base": site.USER_BASE if site.USER_SITE in sys.path else None,
    }
    print("\n" + json.dumps(layout))
