"""Every cause that `explain` knows, of any operation."""

from tilecast.golden.causes.catalog import listed_causes

CAUSES = listed_causes()
