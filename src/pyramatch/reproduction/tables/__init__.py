"""The experiments that `pyramatch reproduce` runs, as data.

The titles and the names of the rows and columns identify them in the JSON output.
"""

from pyramatch.reproduction.tables import hsmk, reference

TABLES = hsmk.TABLES | reference.TABLES
