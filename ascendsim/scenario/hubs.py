"""This module fetches a model's config and tokenizer from Hugging Face or ModelScope. It fetches no weights or code."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from ascendsim.files.atomic import replace_file
from ascendsim.files.cache_folder import cache_folder
from ascendsim.scenario import safetensors

CONFIG = "config.json"
BESIDE_THE_CONFIG = (
    "generation_config.json", "quant_model_description.json", "tokenizer.json", "tokenizer_config.json",
    "chat_template.jinja", "chat_template.json", "preprocessor_config.json", "video_preprocessor_config.json",
    "processor_config.json",
)  # fmt: skip
_TIMEOUT_S = 10


class Fetched(NamedTuple):
    """This folder has a model's small files, which came from this hub."""

    folder: Path
    hub: str


class NotFetchedError(Exception):
    """No hub has given the model's config. The text says what each one answered."""


def is_hub_id(name: str, folder: Path) -> bool:
    """Return whether a name may be sent to a hub. A path that begins in this folder is never sent."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not (folder / name.partition("/")[0]).exists()


def fetch(name: str) -> Fetched:
    hubs: dict[str, Callable[[str, bool], Path]] = {"Hugging Face": _from_hugging_face, "ModelScope": _from_modelscope}
    order = list(reversed(hubs) if _is_set("VLLM_USE_MODELSCOPE") else hubs)
    for hub in order:
        with contextlib.suppress(FileNotFoundError):
            return Fetched(hubs[hub](name, True), hub)
    if _is_set("HF_HUB_OFFLINE"):
        raise NotFetchedError("HF_HUB_OFFLINE is set")
    answers = []
    for hub in order:
        try:
            return Fetched(hubs[hub](name, False), hub)
        except Exception as error:  # The libraries' errors share no base class.
            answers.append(f"{hub}: {type(error).__name__}")
    raise NotFetchedError(", ".join(answers))


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "on", "yes", "true")


def _from_hugging_face(name: str, is_offline: bool) -> Path:
    import huggingface_hub  # This is slow to import.

    folder = cache_folder() / "huggingface" / name
    if not is_offline:
        headers = {"Authorization": f"Bearer {token}"} if (token := huggingface_hub.get_token()) else {}
        return _download(folder, lambda file: huggingface_hub.hf_hub_url(name, file), headers)
    if (folder / CONFIG).is_file():
        return folder
    return Path(huggingface_hub.hf_hub_download(name, CONFIG, local_files_only=True)).parent


def _from_modelscope(name: str, is_offline: bool) -> Path:
    """Fetch the files by the URL that ModelScope's own client uses."""
    folder = cache_folder() / "modelscope" / name
    if is_offline:
        (folder / CONFIG).stat()
        return folder
    domain = os.environ.get("MODELSCOPE_DOMAIN") or "www.modelscope.cn"
    url = f"{domain if '://' in domain else f'https://{domain}'}/api/v1/models/{name}/repo"
    return _download(folder, lambda file: f"{url}?{urlencode({'Revision': 'master', 'FilePath': file})}", {})


def _download(folder: Path, url_of: Callable[[str], str], headers: Mapping[str, str]) -> Path:
    """Save the small files, and the headers of the weights' files."""
    import httpx2

    def read_start(file: str, count: int) -> bytes:
        start = b""
        with client.stream("GET", url_of(file), headers={"Range": f"bytes=0-{count - 1}"}) as answer:
            for chunk in answer.iter_bytes() if answer.is_success else ():
                if len(start := start + chunk) >= count:  # A server may ignore the range.
                    break
        return start[:count]

    files = {}
    with httpx2.Client(timeout=_TIMEOUT_S, follow_redirects=True, headers=dict(headers)) as client:
        for file in (CONFIG, *BESIDE_THE_CONFIG, safetensors.INDEX):
            answer = client.get(url_of(file))
            if file == CONFIG or answer.status_code != httpx2.codes.NOT_FOUND:
                files[file] = answer.raise_for_status().content
        with contextlib.suppress(httpx2.HTTPError):
            listed = safetensors.headers_of(files.pop(safetensors.INDEX, None), read_start)
            files |= {name: text.encode() for name, text in listed.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in reversed(files.items()):  # The config comes last, so a download that was cut off is repeated.
        replace_file(folder / file, content)
    return folder
