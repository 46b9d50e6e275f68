"""Every cause that `explain` knows, of any operation."""

from tilecast.golden.operations.casebooks import CASEBOOKS

CAUSES = [cause for book in CASEBOOKS.values() for cause in book.causes]
