"""From runs to tables: what may be merged and compared, and the figures that come of it."""
