"""Plain-text email, through the SMTP server that the destination names."""

import hashlib
import re
import smtplib
import socket
import ssl
from contextlib import suppress

from django import forms
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.core.validators import validate_email

from monitor.alerts.message import Letter, one_line
from monitor.alerts.transport import TIMEOUT_SECONDS, Failure, SecretField, Settings, SettingsForm, Transport

_SUBJECT_CHARS = 200
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_TROUBLES = (  # Each before the class that it extends.
    (smtplib.SMTPAuthenticationError, "The mail server refused the username or password"),
    (smtplib.SMTPSenderRefused, "The mail server refused the sender"),
    (smtplib.SMTPRecipientsRefused, "The mail server refused every recipient"),
    (smtplib.SMTPResponseException, "The mail server refused the message"),
    (smtplib.SMTPNotSupportedError, "The mail server does not offer STARTTLS, or does not offer a login"),
    (smtplib.SMTPException, "The mail server hung up or fell silent. Check the port and the encryption"),
    (ssl.SSLError, "TLS failed. Check the server's certificate, the port and the encryption"),
    (socket.gaierror, "The mail server's name was not found"),
    (OSError, "The mail server could not be reached"),
)


class MailForm(SettingsForm):
    to = forms.CharField(max_length=2000, help_text="Addresses, with commas between them.")
    sender = forms.EmailField(label="From")
    host = forms.RegexField(
        r"^[\w.-]+\Z|^[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*\Z",
        label="SMTP server",
        max_length=253,
        strip=True,
        error_messages={"invalid": "Enter the server's name alone, such as smtp.example.com, with no port."},
    )
    security = forms.ChoiceField(
        label="Encryption", choices=[("starttls", "STARTTLS"), ("tls", "TLS"), ("none", "None")]
    )
    port = forms.IntegerField(
        required=False, min_value=1, max_value=65535, help_text="If blank: 587 for STARTTLS, 465 for TLS, or else 25."
    )
    username = forms.CharField(required=False, max_length=320, help_text="Blank if the server needs no login.")
    password = SecretField(required=False, strip=False, goes_to="host")

    def clean_to(self) -> str:
        addresses = re.findall(r"[^\s,;]+", self.cleaned_data["to"]) or [self.cleaned_data["to"]]
        for address in addresses:
            try:
                validate_email(address)
            except forms.ValidationError:
                raise forms.ValidationError(f"“{address}” is not an email address.") from None
        return ", ".join(dict.fromkeys(addresses))

    def clean(self) -> Settings:
        cleaned = super().clean()
        if "password" in cleaned and bool(cleaned.get("username")) != bool(cleaned["password"]):
            self.add_error("password", "Enter both a username and a password, or neither.")
        return cleaned

    def needs(self, secret: str) -> bool:
        return bool(self.cleaned_data.get("username"))


class Mail(Transport):
    form = MailForm
    about = "Through your SMTP server"

    def send(self, settings: Settings, letter: Letter) -> None:
        backend = EmailBackend(
            host=settings["host"],
            port=settings["port"] or _PORTS[settings["security"]],
            username=settings["username"],
            password=settings["password"],
            use_tls=settings["security"] == "starttls",
            use_ssl=settings["security"] == "tls",
            timeout=TIMEOUT_SECONDS,
        )
        try:
            backend.open()
            backend.send_messages([_email(settings, letter)])
        except OSError as error:
            raise _failure(error) from None
        finally:
            with suppress(OSError):  # A failed goodbye must not send the message again.
                backend.close()


def _email(settings: Settings, letter: Letter) -> EmailMessage:
    message = letter.message
    # A mail reader would decode `=?…?=` into anything, line breaks included.
    subject = f"[Loopwatch] {one_line(message.title, _SUBJECT_CHARS)}".replace("=?", "= ?")
    name = hashlib.sha256(f"{letter.id} {settings['to']}".encode()).hexdigest()[:32]
    headers = {"Message-ID": f"<{name}@loopwatch>", "Auto-Submitted": "auto-generated"}
    body = f"{message.text}\n\n{message.link}\n"
    return EmailMessage(subject, body, settings["sender"], settings["to"].split(", "), headers=headers)


def _failure(error: OSError) -> Failure:
    text = next(text for kind, text in _TROUBLES if isinstance(error, kind))
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code = min(code for code, _ in error.recipients.values())
    else:
        code = getattr(error, "smtp_code", 0)
    return Failure(f"{text} ({code})." if code > 0 else f"{text}.", is_final=code >= 500)
