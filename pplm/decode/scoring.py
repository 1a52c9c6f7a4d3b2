"""Until its last importer uses the new place."""

from pplm.text.words import distinct as distinct
