from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from monitor.roles import Role
from monitor.web.access import needs
from monitor.web.views import board, commands, connect, demo, health, history, keys, trace, workflows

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
    path("keys/", keys.keys, name="keys"),
    path("keys/<int:pk>/revoke/", keys.revoke, name="revoke-key"),
    path("login/", LoginView.as_view(redirect_authenticated_user=True), name="login"),
    path("logout/", needs(Role.VIEWER)(LogoutView.as_view()), name="logout"),
]
