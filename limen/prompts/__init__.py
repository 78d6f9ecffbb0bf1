"""Prompt families: built in, or mapped from the user's files."""

from limen.prompts.family import build_family, load_family
from limen.prompts.kinds import KINDS, FamilyKind
from limen.prompts.spec import FamilySpec

__all__ = ["KINDS", "FamilyKind", "FamilySpec", "build_family", "load_family"]
