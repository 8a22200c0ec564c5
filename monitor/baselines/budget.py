from collections.abc import Collection

from monitor.models import Finding


def findings(trace_pks: Collection[int]) -> list[Finding]:
    return []
