import re
import subprocess
import sys
from textwrap import indent

import pytest

from tests.integrations.support import ROOT

FRAMEWORKS = {
    "torch",
    "jax",
    "torchmetrics",
    "lightning",
    "keras",
    "flax",
    "transformers",
    "sklearn",
}
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text("utf-8"), re.S)
EXAMPLES = [path.read_text("utf-8") for path in (ROOT / "examples/integrations").glob("*.py")]


def test_importing_the_package_loads_no_framework():
    program = "import sys, xpmetrics.integrations; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "xpmetrics.integrations" in loaded
    assert not FRAMEWORKS & set(loaded)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.split()[1])
def test_each_block_of_the_manual_is_taken_from_one_example(block):
    parts = re.split(r"\n\n+", block.strip())
    assert any(
        all(part in example or indent(part, "    ") in example for part in parts)
        for example in EXAMPLES
    )
