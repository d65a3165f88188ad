"""This script prints what an environment needs before it can build jaxgpu without isolation.

The build's pin of jaxlib is left out. It lets one wheel serve every version of JAX, whereas an
editable install serves one environment and builds against the jaxlib that runs there.
"""

import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
tools = [each for each in settings["build-system"]["requires"] if not each.startswith("jaxlib")]
print(*tools, *settings["project"]["dependencies"], sep="\n")
