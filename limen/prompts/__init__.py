"""Families of prompts: built in, or mapped from the user's files."""

from limen.prompts.family import load_family
from limen.prompts.spec import FamilySpec

__all__ = ["FamilySpec", "load_family"]
