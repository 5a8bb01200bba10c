"""Access to the code examples in the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
