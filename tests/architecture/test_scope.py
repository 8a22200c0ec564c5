"""No query goes round the project. `test_two_projects.py` and `tests/projects` show the effect."""

import ast

import pytest
from django.apps import apps

from tests.architecture.source import modules

SERVER_WIDE = {"Project", "Pulse", "Listening", "BackupKey", "ReportChange", "EventPartition"}
SERVER_WIDE |= {"Identity", "LoginAttempt", "Submission"}  # Of people, who belong to no project.
SCOPED = {model.__name__ for model in apps.get_app_config("monitor").get_models()} - SERVER_WIDE
# Here a key may have come from a request, so it proves nothing.
FACING_PEOPLE = ("api.", "monitor.web.", "monitor.queries.", "monitor.actions.")
PARENTS = {"project", "trace", "incident", "finding", "silence", "rule", "destination", "alert", "backtest", "ledger"}
# Queues that a worker takes from for all projects, the look-up of a key's project, and what the server's admins see.
ACROSS_PROJECTS = {
    "monitor.accounts.keys": {"Key"},
    "monitor.accounts.memberships": {"Membership"},
    "monitor.alerts.outbox": {"Destination", "Delivery", "Alert"},
    "monitor.baselines.rollups": {"Recount"},
    "monitor.control.commanding": {"Command"},
    "monitor.erasure.jobs": {"Erasure"},
    "monitor.judge.worker": {"Question"},
    "monitor.management.commands.reencrypt": {"Destination"},
    "monitor.queries.audit": {"AuditEntry", "BulkHalt"},
    "monitor.reports.days": {"ReportDay", "ReportRun"},
    "monitor.rules.backtests": {"Backtest"},
}


def unscoped(module, tree):
    """The models that it queries without starting from a project or from a row in hand."""
    anchors = PARENTS if module.startswith(FACING_PEOPLE) else PARENTS | {"pk"}
    calls = {call.func.value: call for call in ast.walk(tree) if isinstance(getattr(call, "func", None), ast.Attribute)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr in ("objects", "_default_manager", "_base_manager"):
            model = ast.unparse(node.value).rpartition(".")[2]
            if model in SCOPED and not (node in calls and _is_anchored(calls[node], anchors)):
                yield model
        elif isinstance(node, ast.Call) and "_or_404" in ast.unparse(node.func):
            yield from SCOPED & {ast.unparse(node.args[0])}


def _is_anchored(call, anchors):
    if call.func.attr in ("create", "bulk_create", "bulk_update"):
        return True
    named = {word.arg.split("__")[0] for word in call.keywords if word.arg and not word.arg.endswith("__isnull")}
    is_narrowing = call.func.attr in ("filter", "get", "get_or_create")
    return is_narrowing and bool(named & anchors)


def test_every_query_starts_from_a_project_or_from_one_of_its_rows():
    found = {
        name: set(unscoped(name, tree)) for name, tree in modules().items() if not name.startswith("monitor.models")
    }
    assert {name: models for name, models in found.items() if models} == ACROSS_PROJECTS


@pytest.mark.parametrize(
    "query",
    [
        "Trace.objects.all()",
        "Trace.objects.filter(workflow=name)",
        "Trace.objects.filter(trace_id=name)",
        "models.Trace.objects.get(pk=pk)",
        "Trace.objects.exclude(project=project)",
        "get_object_or_404(Trace, pk=pk)",
    ],
)
def test_a_query_that_goes_round_it_is_noticed(query):
    assert list(unscoped("monitor.web.views.new", ast.parse(query))) == ["Trace"]
