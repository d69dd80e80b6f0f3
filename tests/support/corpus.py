"""Real API traffic from public projects. It lies beside the checkout and is never copied into it."""

import functools
import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("REPLAY_TEST_SHARED", ROOT.parent / "shared"))
CORPUS = SHARED / "corpus"

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of real traffic is not here")


@functools.cache
def index():
    """One dict for each file; none where the corpus is missing."""
    if not CORPUS.is_dir():
        return []
    return json.loads((CORPUS / "index.json").read_text(encoding="utf-8"))["files"]
