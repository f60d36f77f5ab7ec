"""A cluster file: plain settings from a fixed list, none of which names code to import."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import yaml

from dunsup.errors import check_choice, listed

_WORKERS: dict[str, Any] = {"threads": int, "memory": str}
_KEYS: dict[str, dict[str, Any]] = {
    "local": {"workers": int, **_WORKERS},
    "ssh": {"scheduler": str, "hosts": list, "port": int, "python": str, **_WORKERS}
    | {"interface": str, "username": str, "ssh_port": int, "key_file": Path, "known_hosts": Path},
    "slurm": {"workers": int, "queue": str, "account": str, "walltime": str, **_WORKERS}
    | {"python": str, "interface": str, "scheduler": str, "log_directory": Path},
    "kubernetes": {"resource": dict, "context": str},
    "running": {"address": str, "workers": int},
}
_REQUIRED = {
    "ssh": ["scheduler", "hosts"],
    "slurm": ["memory"],
    "kubernetes": ["resource"],
    "running": ["address"],
}
_TLS = ["ca_file", "cert", "key"]
#: Some values end up in shell commands and job scripts, so none may hold more than this.
_PLAIN = re.compile(r"(?!-)[\w@%+=:,./~\[\]-]+")


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checked settings of a YAML file. Its paths are relative to its own folder."""
    file = Path(path).absolute()
    try:
        given = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    kind = given.pop("type", None) if isinstance(given, dict) else None
    check_choice(f"In {path}, type", kind, list(_KEYS))
    known = _KEYS[str(kind)] | {"timeout": int | float, "tls": dict | bool}
    settings: dict[str, Any] = {"type": kind, "timeout": 120}
    for key, value in given.items():
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"The settings are {listed(known, 20)}."
            )
            raise ValueError(f"{path} has {key!r}, which is no setting of a {kind} cluster. {hint}")
        settings[key] = _checked(f"In {path}, {key}", value, known[key], file.parent)
    if absent := [key for key in _REQUIRED.get(str(kind), ()) if key not in settings]:
        raise ValueError(f"{path} needs {listed(absent)}.")
    tls = settings.get("tls", False if kind in ("local", "running") else None)
    if tls is not False:
        if not isinstance(tls, dict) or sorted(tls) != _TLS:
            raise ValueError(
                f"{path} needs tls with {listed(_TLS)}: an open Dask port runs anyone's code. On a "
                "network that is closed to others, you can say `tls: false`."
            )
        settings["tls"] = {
            key: _checked(f"In {path}, tls.{key}", tls[key], Path, file.parent) for key in _TLS
        }
        if absent := [name for name in settings["tls"].values() if not os.path.isfile(name)]:
            raise FileNotFoundError(
                f"{path} names {absent[0]}, which is not there. make-certificates.sh makes it."
            )
    return settings


def _checked(where: str, value: Any, kind: Any, folder: Path) -> Any:
    if not isinstance(value, str if kind is Path else kind) or (kind is int and int(value) < 1):
        wanted = {int: "a whole number above 0", str: "text (quote a time)", Path: "a path"}
        raise ValueError(f"{where} must be {wanted.get(kind, kind)}, not {value!r}.")
    if kind is list:
        return [_checked(where, item, str, folder) for item in value]
    if kind is Path:
        value = str(folder / os.path.expanduser(value))
    if isinstance(value, str) and not _PLAIN.fullmatch(value):
        raise ValueError(
            f"{where} may hold no space, quote or other character that a shell reads: {value!r}."
        )
    return value
