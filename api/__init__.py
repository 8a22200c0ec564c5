"""HTTP for programs. Parses, authorises and calls `monitor`."""
