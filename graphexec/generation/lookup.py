"""Prompt lookup: guessing that a text which has begun to repeat itself goes on doing so."""

from collections.abc import Iterable

_SHORTEST_MATCH = 3


class History:
    """The tokens so far."""

    def __init__(self, tokens: Iterable[int]) -> None:
        self.tokens: list[int] = []
        self._follower: dict[tuple[int, ...], int] = {}  # the place after the latest earlier use of some tokens
        for token in tokens:
            self.append(token)

    def append(self, token: int) -> None:
        if len(self.tokens) >= _SHORTEST_MATCH:
            self._follower[tuple(self.tokens[-_SHORTEST_MATCH:])] = len(self.tokens)
        self.tokens.append(token)

    def draft(self, most: int) -> list[int]:
        """What followed the last tokens before. A wrong guess wastes work, so a short match earns a short draft."""
        tokens = self.tokens
        place = self._follower.get(tuple(tokens[-_SHORTEST_MATCH:]))
        if place is None:
            return []
        matched = _SHORTEST_MATCH
        while matched < min(place, most + 1) and tokens[place - matched - 1] == tokens[-matched - 1]:
            matched += 1
        return tokens[place : place + min(matched - 1, most)]
