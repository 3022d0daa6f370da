"""Runs unchanged Dassl trainers on this engine. `dassl` and `clip` exist only in a process that loads one."""
