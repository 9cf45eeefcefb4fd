"""Provide demo text that needs no download: the language reference that Python's `help()` shows."""

import re
from collections.abc import Iterator


def demo_texts() -> Iterator[str]:
    """Yield the reference's prose paragraphs. Code, grammar rules and tables would give factors for layout."""
    from pydoc_data.topics import topics

    for topic in topics.values():
        for paragraph in re.split(r"\n\s*\n", topic):
            text = " ".join(paragraph.split())
            is_drawn = re.search(r"::=|>>>|[-=*~^]{4}|^\|", text)
            if not is_drawn and len(re.findall(r"\b[a-z]+ ", text)) >= 6 and text.endswith((".", ":", ")")):
                yield text
