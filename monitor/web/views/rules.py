"""The rules: their list with the limits on all of them, one rule with its evidence, and the forms that change them."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, F, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from monitor import limits
from monitor.accounts.roles import Role
from monitor.models import Trace
from monitor.models.rule import Automation, Backtest, Decision, Rule
from monitor.rules import backtests, editing, enforcement, history, results, watching
from monitor.rules.terms import Terms
from monitor.web.access import needs
from monitor.web.live import one_moment, render_live
from monitor.web.rule_forms import BacktestForm, CapForm, RuleForm
from monitor.web.views.commands import problems, refusal

Outcome = Decision.Outcome

ROWS = 25
_TRACES_FOR_NAMES = 5000


@require_safe
def rules_page(request: HttpRequest) -> HttpResponse:
    dry = Q(decisions__outcome=Outcome.DRY_RUN, decisions__revision=F("revision"))
    rules = Rule.objects.order_by("pk").annotate(
        acted=Count("decisions__trace", filter=Q(decisions__outcome=Outcome.DONE), distinct=True),
        picked=Count("decisions__trace", filter=dry, distinct=True),
    )
    with one_moment():
        context = {
            "rules": rules.select_related("backtest"),
            "automation": Automation.read(),
            "recent_halts": enforcement.halts_in_last_minute(),
            "held": _page(request, "held", enforcement.due().select_related("rule", "trace")),
        }
        return render_live(request, "rules/list.html", context)


@require_safe
def rule_page(request: HttpRequest, pk: int) -> HttpResponse:
    with one_moment():
        rule = get_object_or_404(Rule, pk=pk)
        dry = rule.decisions.filter(outcome=Outcome.DRY_RUN, revision=rule.revision)
        real = rule.decisions.exclude(outcome=Outcome.DRY_RUN).select_related("trace", "command").order_by("-pk")
        context = {
            "rule": rule,
            "automation": Automation.read(),
            "is_unseen": not history.traces_of(rule.terms).exists(),
            "dry_run": _evidence(request, "dry", dry, rule.terms),
            "acts": _page(request, "acts", real),
            "default_days": backtests.DEFAULT_DAYS,
            **_backtest(request, rule),
        }
        if not rule.is_enforced:
            context["already_past"] = watching.already_past(rule)
        return render_live(request, "rules/page.html", context)


def _of_a_rule(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Somebody else may have deleted it."""

    @functools.wraps(view)
    def found(request: HttpRequest, **route: int) -> HttpResponse:
        try:
            return view(request, **route)
        except Rule.DoesNotExist:
            raise Http404 from None

    return found


@needs(Role.OPERATOR)
@require_http_methods(["GET", "HEAD", "POST"])
@_of_a_rule
def write(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    rule = None if pk is None else Rule.objects.get(pk=pk)
    newest = Trace.objects.order_by("-pk").values_list("workflow", "environment")[:_TRACES_FOR_NAMES]
    places = [place for place in dict.fromkeys(newest) if place[0]]
    initial = {name: value for name, value in msgspec.structs.asdict(rule.terms).items() if value} if rule else {}
    form = RuleForm(request.POST if request.method == "POST" else None, initial=initial)
    if form.is_valid():
        actor = request.user.get_username()
        try:
            return redirect(editing.edit(rule.pk, form.terms, actor) if rule else editing.create(form.terms, actor))
        except editing.Refused as refused:
            form.add_error(None, str(refused))
    context = {
        "form": form,
        "rule": rule,
        "workflows": sorted({workflow for workflow, _ in places}),
        "environments": sorted({environment for _, environment in places if environment}),
    }
    return render(request, "rules/form.html", context)


@require_POST
@_of_a_rule
def set_mode(request: HttpRequest, pk: int) -> HttpResponse:
    seen = request.POST.get("revision", "")
    revision = int(seen) if seen.isdecimal() and len(seen) < 10 else 0
    try:
        rule = editing.set_mode(pk, request.POST.get("mode", ""), request.user.get_username(), revision)
    except editing.Refused as refused:
        return refusal(str(refused))
    return HttpResponse(status=204) if getattr(request, "htmx", None) else redirect(rule)


@require_POST
@_of_a_rule
def start_backtest(request: HttpRequest, pk: int) -> HttpResponse:
    form = BacktestForm(request.POST)
    if not form.is_valid():
        return refusal(problems(form))
    backtests.start(Rule.objects.get(pk=pk), form.cleaned_data["days"])
    return HttpResponse(status=204)


@require_POST
@_of_a_rule
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    editing.remove(pk, request.user.get_username())
    messages.info(request, f"Deleted rule {pk}.")
    return redirect("rules")


@require_POST
def switch(request: HttpRequest) -> HttpResponse:
    if (position := request.POST.get("to")) not in ("on", "off"):
        return refusal("Automatic action is either on or off.")
    why = request.POST.get("reason", "")[: limits.COMMAND_CHARS].strip()
    editing.switch(position == "on", request.user.get_username(), why)
    return HttpResponse(status=204)


@require_POST
def set_cap(request: HttpRequest) -> HttpResponse:
    form = CapForm(request.POST)
    if not form.is_valid():
        return refusal(problems(form))
    editing.set_cap(form.cleaned_data["halts_per_minute"], request.user.get_username())
    return HttpResponse(status=204)


def _backtest(request: HttpRequest, rule: Rule) -> dict[str, object]:
    if not (backtest := Backtest.objects.filter(rule=rule).select_related("rule").first()):
        return {}
    if not backtest.finished_at or backtest.failed:  # Part of a result would pass for a small one.
        return {"backtest": backtest}
    return {
        "backtest": backtest,
        "tested": _evidence(request, "hits", backtest.hits.all(), backtests.terms_of(backtest)),
    }


def _evidence(request: HttpRequest, name: str, points: QuerySet[Any], terms: Terms) -> dict[str, object]:
    return {
        "terms": terms,
        "summary": results.summarise(points, terms),
        "rows": _page(request, name, results.rows(points, terms)),
    }


def _page(request: HttpRequest, name: str, rows: QuerySet[Any]) -> dict[str, object]:
    page = Paginator(rows, ROWS).get_page(request.GET.get(name))
    return {"name": name, "page": page, "total": page.paginator.count}


urlpatterns = [
    path("rules/", rules_page, name="rules"),
    path("rules/new/", write, name="new_rule"),
    path("rules/switch/", switch, name="switch_rules"),
    path("rules/cap/", set_cap, name="cap_rules"),
    path("rules/<int:pk>/", rule_page, name="rule"),
    path("rules/<int:pk>/edit/", write, name="edit_rule"),
    path("rules/<int:pk>/mode/", set_mode, name="rule_mode"),
    path("rules/<int:pk>/backtest/", start_backtest, name="backtest_rule"),
    path("rules/<int:pk>/delete/", delete, name="delete_rule"),
]
