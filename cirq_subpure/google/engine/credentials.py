"""Credentials from a file, without Google's default look-up and its probe of a metadata server."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import cirq_google
from google.auth import external_account_authorized_user, impersonated_credentials
from google.auth.credentials import Credentials, CredentialsWithQuotaProject
from google.oauth2 import credentials as user_credentials
from google.oauth2 import service_account

from cirq_subpure import checks

_TOKEN = re.compile(r"(?i:bearer) \S+|ya29\.\S+|eyJ[\w-]+\.\S+")
_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
SIGN_IN = (
    f"Run `gcloud auth application-default login`, or set {_VARIABLE} to the path of a "
    "service account's key file."
)
# Federated ("external_account") files are left out: they may name a metadata server or a command.
_READERS: dict[str, Callable[[dict[str, object]], CredentialsWithQuotaProject]] = {
    "authorized_user": user_credentials.Credentials.from_authorized_user_info,
    "external_account_authorized_user": external_account_authorized_user.Credentials.from_info,
    "service_account": service_account.Credentials.from_service_account_info,
    "impersonated_service_account": (
        impersonated_credentials.Credentials.from_impersonated_service_account_info
    ),
}


def connect(project: str) -> cirq_google.Engine:
    """An Engine for a Google Cloud project. Nothing is sent until it is used.

    The credentials come from the file that `GOOGLE_APPLICATION_CREDENTIALS` names, or else from the
    one that `gcloud auth application-default login` writes. `GOOGLE_CLOUD_QUOTA_PROJECT`, if set,
    replaces the file's quota project.

    The file may be a user's, a service account's or an impersonated service account's.

    Raises:
        ValueError: If `project` is no project id, or there are no usable credentials.
    """
    require_id("project", project)
    return cirq_google.Engine(project, service_args={"credentials": _credentials()}, verbose=False)


def require_id(name: str, value: str) -> None:
    """Refuses what cannot be one part of a resource's path."""
    if not isinstance(value, str) or not re.fullmatch(r"[^\s/]+", value):
        raise ValueError(f"{name} must be an id with no spaces or slashes, got {value!r}.")


def redacted(message: str) -> str:
    """A message from the service as part of one line, without anything shaped like a token."""
    line = " ".join(message.split())
    return checks.printable(_TOKEN.sub("[token]", line)).rstrip(".")


def _credentials() -> Credentials:
    # The variable's value is never quoted: people put the key itself there by mistake.
    named = os.environ.get(_VARIABLE)
    path = Path(named) if named else _gcloud_file()
    source = f"the file that {_VARIABLE} names" if named else str(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        problem = f"Found no Google credentials in {source} ({error.strerror})."
    else:
        try:
            info = json.loads(content)
            as_saved = _READERS[info["type"]](info)
            credentials: Credentials = as_saved.with_quota_project_from_environment()
            return credentials
        except Exception:
            problem = f"Found no user's or service account's credentials in {source}."
    # Raised out here, so that it carries no earlier error: those quote the file's contents.
    raise ValueError(f"{problem} {SIGN_IN}")


def _gcloud_file() -> Path:
    base = Path(os.environ["APPDATA"]) if os.name == "nt" else Path.home() / ".config"
    folder = os.environ.get("CLOUDSDK_CONFIG") or base / "gcloud"
    return Path(folder, "application_default_credentials.json")
