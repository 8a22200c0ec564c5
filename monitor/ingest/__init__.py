"""From a cleaned batch to a commit: its events, and the totals of their traces."""
