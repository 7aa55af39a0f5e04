"""`connect`, on made-up files. No Engine made here is ever used, so nothing leaves the process."""

import json
import traceback

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from cirq_subpure.google.engine.credentials import connect

VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
SECRET = "made-up-secret"
USER = {
    "type": "authorized_user",
    "client_id": "made-up-client",
    "client_secret": SECRET,
    "refresh_token": SECRET,
}
WORKFORCE_USER = USER | {
    "type": "external_account_authorized_user",
    "audience": "made-up-pool",
    "token_url": "https://example.invalid/token",
}


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.delenv("CLOUDSDK_CONFIG", raising=False)
    monkeypatch.delenv("GOOGLE_CLOUD_QUOTA_PROJECT", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(autouse=True)
def inert_engine(monkeypatch):
    """In place of an Engine, `connect` returns the project and the credentials it was given."""
    monkeypatch.setattr(
        "cirq_google.Engine", lambda name, service_args, **_: (name, service_args["credentials"])
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return str(path)


def refusal():
    with pytest.raises(ValueError, match="gcloud auth application-default login") as caught:
        connect("lab")
    assert "\n" not in str(caught.value)
    assert caught.value.__context__ is None
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_missing_credentials_say_what_to_do():
    assert VARIABLE in refusal()


def test_reads_the_file_that_gcloud_writes(tmp_path):
    write(tmp_path / ".config/gcloud/application_default_credentials.json", USER)
    project, credentials = connect("lab")
    assert (project, credentials.refresh_token) == ("lab", SECRET)


def test_follows_a_moved_gcloud_folder_and_keeps_the_quota_project(tmp_path, monkeypatch):
    write(tmp_path / "moved/application_default_credentials.json", USER | {"quota_project_id": "q"})
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "moved"))
    assert connect("lab")[1].quota_project_id == "q"


def test_reads_a_user_who_signed_in_through_another_provider(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, write(tmp_path / "key.json", WORKFORCE_USER))
    _, credentials = connect("lab")
    assert (credentials.audience, credentials.refresh_token) == ("made-up-pool", SECRET)


@pytest.mark.parametrize("user", [USER, WORKFORCE_USER], ids=lambda user: user["type"])
def test_the_environments_quota_project_comes_before_the_files(user, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, write(tmp_path / "key.json", user | {"quota_project_id": "q"}))
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "billed")
    assert connect("lab")[1].quota_project_id == "billed"


def test_the_variable_comes_first(tmp_path, monkeypatch):
    write(tmp_path / ".config/gcloud/application_default_credentials.json", USER)
    key = rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "client_email": "robot@example.invalid",
        "token_uri": "https://example.invalid/token",
        "private_key": key.decode(),
    }
    monkeypatch.setenv(VARIABLE, write(tmp_path / "key.json", account))
    assert connect("lab")[1].service_account_email == "robot@example.invalid"


def test_reads_an_impersonated_account(tmp_path, monkeypatch):
    account = {
        "type": "impersonated_service_account",
        "service_account_impersonation_url": "https://example.invalid/robot:generateAccessToken",
        "source_credentials": USER,
    }
    monkeypatch.setenv(VARIABLE, write(tmp_path / "key.json", account))
    assert connect("lab")[1].service_account_email == "robot"


def test_a_wrong_path_does_not_fall_back_on_another_identity(tmp_path, monkeypatch):
    write(tmp_path / ".config/gcloud/application_default_credentials.json", USER)
    monkeypatch.setenv(VARIABLE, str(tmp_path / "absent.json"))
    assert "No such file" in refusal()


def test_a_key_pasted_into_the_variable_is_not_echoed(monkeypatch):
    monkeypatch.setenv(VARIABLE, json.dumps(USER))
    refusal()


@pytest.mark.parametrize(
    "content",
    [
        "",
        SECRET,
        [SECRET],
        {"type": SECRET},
        {"type": "authorized_user", "refresh_token": SECRET},
        {"type": "service_account", "client_email": "", "token_uri": "", "private_key": SECRET},
        {"type": "external_account", "audience": SECRET},
        {"type": "external_account_authorized_user", "refresh_token": SECRET},
    ],
)
def test_an_unusable_file_is_refused_without_quoting_it(content, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, write(tmp_path / "key.json", content))
    assert VARIABLE in refusal()


@pytest.mark.parametrize("project", ["", None, "lab/willow", "my lab"])
def test_a_project_is_required(project):
    with pytest.raises(ValueError, match="project must be an id"):
        connect(project)
