"""Runs unchanged Dassl trainers on this engine. Imported only in a process that loads one."""
