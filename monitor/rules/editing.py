"""What people do to rules. Each change is audited, and waits for any command that is being carried out."""

import msgspec
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from monitor import audit
from monitor.control import commanding
from monitor.events import clean_text
from monitor.incidents.ledger import tell_pages
from monitor.models import Command
from monitor.models.rule import Automation, Decision, Rule
from monitor.rules import backtests
from monitor.rules.terms import ACTIONS, KINDS, LOOP_TRIGGERS, TRIGGERS, Terms

_PAGE = "/rules/"
_MODE_CHANGES = {"enforced": "enabled", "dry_run": "put in dry run", "off": "turned off"}


class Refused(ValueError):
    """The message is for the person who asked."""


@transaction.atomic
def create(terms: Terms, actor: str) -> Rule:
    """Make a rule, in dry run."""
    rule = Rule.objects.create(**msgspec.structs.asdict(_checked(terms)), changed_by=actor)
    _audit(rule, actor, "created")
    return rule


@transaction.atomic
def edit(pk: int, terms: Terms, actor: str) -> Rule:
    """New terms put a rule back in dry run."""
    rule, terms = _locked(pk), _checked(terms)
    if terms != rule.terms:
        for name, value in msgspec.structs.asdict(terms).items():
            setattr(rule, name, value)
        rule.revision += 1
        _enter(rule, Rule.Mode.DRY_RUN, actor)
        _audit(rule, actor, "edited and put in dry run")
    return rule


@transaction.atomic
def set_mode(pk: int, mode: str, actor: str, revision: int | None = None) -> Rule:
    """`revision` is the one that the person saw, so that nobody enables terms that they have not read."""
    rule = _locked(pk)
    if mode not in Rule.Mode.values:
        raise Refused("A rule is in dry run, enforced or off.")
    if mode == Rule.Mode.ENFORCED and revision not in (None, rule.revision):
        raise Refused(f"{rule.changed_by} has changed this rule. Reload the page and read it again.")
    if mode != rule.mode:
        _enter(rule, mode, actor)
        _audit(rule, actor, _MODE_CHANGES[mode])
    return rule


@transaction.atomic
def remove(pk: int, actor: str) -> None:
    rule = Rule.objects.select_for_update(no_key=True).get(pk=pk)
    backtests.forget(rule)  # It may wait for a slice, which the kill button must not.
    commanding.lock()
    Rule.objects.select_for_update().get(pk=pk)  # No worker may add a decision while the others are deleted.
    _stand_down(rule)
    audit.record(actor, "deleted", str(rule), rule.terms.sentence)
    rule.delete()
    tell_pages()


@transaction.atomic
def switch(is_on: bool, actor: str, why: str = "") -> Automation:
    """The switch over all rules. Once it has been turned off, no rule records another command."""
    commanding.lock()
    automation = Automation.read()
    if automation.is_on != is_on:
        automation.is_on, automation.switched_by, automation.switched_at = is_on, actor, timezone.now()
        automation.save()
        audit.record(actor, "turned on" if is_on else "turned off", "all automatic action", why, _PAGE)
        tell_pages()
    return automation


@transaction.atomic
def set_cap(halts_per_minute: int, actor: str) -> None:
    commanding.lock()
    automation = Automation.read()
    if automation.halts_per_minute != halts_per_minute:
        change = f"From {automation.halts_per_minute:,} to {halts_per_minute:,} a minute"
        automation.halts_per_minute = halts_per_minute
        automation.save()
        audit.record(actor, "changed", "the cap on automatic halts", change, _PAGE)
        tell_pages()


def _checked(terms: Terms) -> Terms:
    """The terms without the fields that their trigger and action do not use."""
    if terms.trigger not in TRIGGERS or terms.action not in ACTIONS:
        raise Refused("Choose when the rule acts, and what it does.")
    terms = msgspec.structs.replace(
        terms,
        kind=terms.kind if terms.trigger in LOOP_TRIGGERS else "",
        usd=terms.usd if terms.trigger == "cost" else None,
        steps=terms.steps if terms.trigger == "steps" else None,
        text=clean_text(terms.text).strip() if terms.first_action == "steer" else "",
        grace=terms.grace if terms.escalates else None,
    )
    faults = {
        "Name the workflow.": not terms.workflow,
        "There is no such kind of loop.": terms.kind and terms.kind not in KINDS,
        "Give a cost above $0.": terms.trigger == "cost" and not (terms.usd or 0) > 0,
        "Give a number of steps, 1 or more.": terms.trigger == "steps" and (terms.steps or 0) < 1,
        "A hung call reads no guidance. Choose halt or pause.": terms.trigger == "hung"
        and terms.first_action == "steer",
        "Write the guidance to send.": terms.first_action == "steer" and not terms.text,
        "Give the steps to allow after the guidance, 1 or more.": terms.escalates and (terms.grace or 0) < 1,
    }
    if fault := next((message for message, is_so in faults.items() if is_so), None):
        raise Refused(fault)
    return terms


def _locked(pk: int) -> Rule:
    rule = Rule.objects.select_for_update(no_key=True).get(pk=pk)
    commanding.lock()
    return rule


def _enter(rule: Rule, mode: str, actor: str) -> None:
    _stand_down(rule)
    rule.mode, rule.changed_by, rule.changed_at = mode, actor, Now()
    rule.save()
    rule.refresh_from_db()


def _stand_down(rule: Rule) -> None:
    """Drop what the rule was about to do. The traces that it paused stay so until a person decides."""
    rule.decisions.filter(outcome=Decision.Outcome.DUE).update(outcome=Decision.Outcome.LAPSED)
    pauses = Command.objects.filter(decision__rule=rule, expires_at__isnull=False)
    # In the order in which a poll that confirms their delivery locks them.
    pks = list(pauses.select_for_update(of=["self"], no_key=True).order_by("pk").values_list("pk", flat=True))
    Command.objects.filter(pk__in=pks).update(expires_at=None)


def _audit(rule: Rule, actor: str, action: str) -> None:
    audit.record(actor, action, str(rule), rule.terms.sentence, rule.get_absolute_url())
    tell_pages()
