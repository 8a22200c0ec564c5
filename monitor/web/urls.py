from django.urls import path

from monitor.web.views import (
    audit,
    board,
    commands,
    connect,
    demo,
    health,
    history,
    keys,
    login,
    people,
    trace,
    workflows,
)

urlpatterns = [
    path("", board.board, name="board"),
    path("traces/", history.history, name="history"),
    # Nothing else may live under `traces/`: any text can be a trace id.
    path("traces/<text:trace_id>/", trace.trace_page),
    path("halt/", commands.halt, name="halt"),
    path("demo/remove/", demo.remove_demo, name="remove-demo"),
    path("workflows/", workflows.workflows, name="workflows"),
    path("workflows/settings/", workflows.workflow_settings, name="workflow"),
    path("health/", health.health_page, name="health"),
    path("connect/", connect.connect, name="connect"),
    path("connect/snippet/", connect.snippet, name="connect-snippet"),
    path("keys/", keys.keys_page, name="keys"),
    path("keys/<int:pk>/revoke/", keys.revoke, name="revoke-key"),
    path("login/", login.Login.as_view(), name="login"),
    path("logout/", login.logout, name="logout"),
    path("password/", login.password, name="password"),
    path("people/", people.everyone, name="people"),
    path("people/add/", people.add, name="add-person"),
    path("people/<int:pk>/", people.person, name="person"),
    path("audit/", audit.audit_log, name="audit"),
]
