"""Which functions a request in words is about: BM25, by SQLite's full-text search."""

import re
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable

_MOST_WORDS = 40
# The weight of a function's name, its first sentence, and all its text. Each has a table of its
# own: in one table, a long text would count against a match in the name.
_FIELDS = {"name": 1.0, "summary": 0.5, "whole": 1.0}
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n\s*\n")
# In a short name or sentence these are rare enough to count, though they say nothing.
_FILLERS = re.compile(
    "a|about|an|and|any|are|as|at|be|been|by|can|could|do|does|for|from|has|have|how|i|in|into|is|"
    "it|its|me|my|need|of|on|one|or|our|please|s|should|so|some|that|the|their|them|there|these|"
    "this|to|us|want|was|we|were|what|when|where|which|who|will|with|would|you|your"
)
# Authors choose freely among these words for one action.
_ACTIONS = {
    "create": "create make add new put register",
    "delete": "delete remove erase destroy drop",
    "get": "get fetch read retrieve describe show",
    "list": "list enumerate show all which what",
    "search": "search find query look",
    "update": "update change modify edit set put configure",
    "start": "start run launch execute invoke begin",
    "stop": "stop cancel halt abort kill",
}


def _words(text: str) -> list[str]:
    """`findAccount` and `find_account` are two words each."""
    return re.findall(r"[^\W_]+", _WORD_BREAK.sub(" ", text).lower())


def _actions(words: list[str]) -> list[str]:
    """A term for each action that the words speak of, which is no word itself."""
    return [f"0{action}" for action, verbs in _ACTIONS.items() if set(words) & set(verbs.split())]


class Ranking:
    """Of entries that are each a dotted or plain name, and a text. Any thread may ask."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._names, self._lock = list[str](), threading.Lock()
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        for field in _FIELDS:
            database.execute(
                f"create virtual table {field} using fts5(text, content='', tokenize='porter')"
            )
        for number, (name, text) in enumerate(entries):
            self._names.append(name)
            text, words = text.strip().encode(errors="replace").decode(), _words(name)
            summary = _SENTENCE_END.split(text, maxsplit=1)[0]
            texts = (" ".join([*words, *_actions(words)]), summary, f"{name} {text}")
            for field, each in zip(_FIELDS, texts, strict=True):
                database.execute(f"insert into {field}(rowid, text) values (?, ?)", (number, each))

    def best(self, request: str, count: int) -> list[str]:
        request = request[: 50 * _MOST_WORDS]
        # A word such as GitHub is looked for whole, and by its parts.
        words = list(dict.fromkeys([*_words(request.lower()), *_words(request)]))[:_MOST_WORDS]
        terms = [*(word for word in words if not _FILLERS.fullmatch(word)), *_actions(words)]
        query = " OR ".join(f'"{term}"' for term in terms)
        scores: dict[int, float] = defaultdict(float)
        with self._lock:
            for field, weight in _FIELDS.items() if terms else ():
                rows = self._database.execute(f"select rowid, rank from {field}(?)", [query])
                for number, rank in rows:
                    scores[number] += weight * rank
        return [self._names[number] for number in sorted(scores, key=scores.__getitem__)[:count]]
