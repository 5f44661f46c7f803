"""The manual's examples run."""

import re
from pathlib import Path

from harness import PATIENCE, program


def test_the_whole_programs_of_the_manual_run(own_server):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(import .*?)```", manual, re.DOTALL)
    assert len(examples) >= 2
    for example in examples:
        with program(example.replace("127.0.0.1:8673", own_server.address)) as process:
            assert (process.communicate(timeout=PATIENCE), process.returncode) == (("", ""), 0)
