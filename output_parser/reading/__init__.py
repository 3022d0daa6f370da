"""From folders to runs: a3b2's records, and the logs of Dassl."""
