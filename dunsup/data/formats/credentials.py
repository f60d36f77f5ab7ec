"""fsspec's storage options under the names that the deltalake library has for them, and back."""

import json
import os
from typing import Any

from fsspec import AbstractFileSystem

from dunsup.data.storage import is_local

_S3 = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "profile": "aws_profile",
    "anon": "aws_skip_signature",
    "requester_pays": "aws_request_payer",
}
_AZURE = {
    "account_name": "azure_storage_account_name",
    "account_key": "azure_storage_account_key",
    "sas_token": "azure_storage_sas_token",
    "client_id": "azure_storage_client_id",
    "client_secret": "azure_storage_client_secret",
    "tenant_id": "azure_storage_tenant_id",
    "anon": "azure_skip_signature",
}
_CONNECTION_STRING = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_token",
}
_GOOGLE_FILE, _GOOGLE_KEY = "google_application_credentials", "google_service_account_key"


def _store(url: str) -> str:
    scheme = url.partition("://")[0]
    return {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}.get(scheme, scheme)


def delta_url(filesystem: AbstractFileSystem, path: str) -> str:
    """A location, as deltalake spells it."""
    url = filesystem.unstrip_protocol(path)
    return path if is_local(filesystem) else f"{_store(url)}://{url.partition('://')[2]}"


def delta_options(url: str, options: dict[str, Any]) -> dict[str, str]:
    """`options` are those of a file system, which has taken in fsspec's configuration."""
    store = _store(url)
    if store == "gs":
        return _google_options(options.get("token"))
    given = {**(options.get("client_kwargs") or {}), **{k: v for k, v in options.items() if v}}
    for item in given.get("connection_string", "").split(";"):
        name, _, value = item.partition("=")
        given.setdefault(_CONNECTION_STRING.get(name, name), value)
    names = {"s3": _S3, "az": _AZURE}.get(store, {})
    found = {
        names.get(name, name): "true" if value is True else value
        for name, value in given.items()
        if value and (name in names or name in names.values())
    }
    endpoint = found.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return found | ({"aws_allow_http": "true"} if store == "s3" and endpoint[:5] == "http:" else {})


def _google_options(token: Any) -> dict[str, str]:
    """gcsfs takes a key, a key's file, an access token or a way to look for one, all as `token`."""
    if isinstance(token, dict):
        return {_GOOGLE_KEY: json.dumps(token)}
    if token == "anon":
        return {"google_skip_signature": "true"}
    if isinstance(token, str | os.PathLike) and os.path.isfile(token):
        return {_GOOGLE_FILE: os.fspath(token)}
    token = getattr(token, "token", token)  # google-auth's credentials hold an access token
    is_method = token in (None, "google_default", "cache", "cloud", "browser")
    return {} if is_method else {"google_bearer_token": token}


def fsspec_options(url: str, options: dict[str, str]) -> dict[str, Any]:
    """The reverse, for a `DeltaTable` that was opened with its own options."""

    def bare(
        name: str,
    ) -> str:  # deltalake takes each name in either case, with or without a prefix
        for prefix in ("aws_", "azure_", "storage_", "google_"):
            name = name.lower().removeprefix(prefix)
        aliases = {"endpoint": "endpoint_url", "default_region": "region", "token": "session_token"}
        return aliases.get(name, name)

    given, store = {bare(name): value for name, value in options.items()}, _store(url)
    if store == "gs":
        if key := given.get(bare(_GOOGLE_KEY)):
            return {"token": json.loads(key)}
        ways = (bare(_GOOGLE_FILE), "service_account", "service_account_path", "bearer_token")
        return next(({"token": given[way]} for way in ways if way in given), {})
    names = {"s3": _S3, "az": _AZURE}.get(store, {})
    found: dict[str, Any] = {ours: given[bare(n)] for ours, n in names.items() if bare(n) in given}
    for flag in found.keys() & {"anon", "requester_pays"}:
        found[flag] = found[flag].lower() == "true"
    if region := found.pop("region_name", None):
        found["client_kwargs"] = {"region_name": region}
    return found
