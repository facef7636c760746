"""Ways to break the stack, each of which fails the rule that it names."""

from bugs import packets, refusals, requests, responses

__all__ = ["packets", "refusals", "requests", "responses"]
