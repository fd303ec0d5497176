"""The ways to name a model on the Hugging Face hub, and which GGUF file a name means."""

import os
import posixpath
import re
from dataclasses import dataclass
from urllib.parse import unquote

from ._errors import FileError, InvalidArgumentError

MODEL_FILE = re.compile(r"\.(gguf|hfq|mq[^./]*)$")

_WORD = r"[\w-][\w.-]*"
_REVISION = rf"refs/(?:pr|convert)/{_WORD}|{_WORD}(?:%2[Ff]{_WORD})*"
_REFERENCE = re.compile(
    rf"hf:(?://)?({_WORD}/{_WORD})(?:@({_REVISION}))?(?:/(.*?))?/*(?::([\w-]+))?", re.ASCII
)
_FINAL_REVISION = re.compile(rf"(.*)@({_REVISION})", re.ASCII)
_SITE = r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/"
_URL = re.compile(
    rf"{_SITE}([^/?#]+/[^/?#]+)(?:/(?:tree|blob|resolve)/({_REVISION})(/[^?#]*)?)?/?(?:[?#].*)?",
    re.ASCII,
)
_SPLIT_GGUF = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_COMPANION = re.compile(r"^(mtp|dflash|eagle3)-|imatrix")


@dataclass(frozen=True)
class Reference:
    repository: str
    revision: str
    path: str
    quantisation: str


def is_hub_name(name: str) -> bool:
    """Whether `name` is for fetch_model. A path that exists is no URL, whatever it looks like."""
    return name.startswith("hf:") or bool(re.match(_SITE, name) and not os.path.exists(name))


def parse_reference(text: str) -> Reference:
    name, revision = text, None
    if url := _URL.fullmatch(text):
        name, revision = f"hf:{url[1]}{unquote(url[3] or '')}", url[2]
    elif (pinned := _FINAL_REVISION.fullmatch(text)) and not MODEL_FILE.search(pinned[2]):
        name, revision = pinned[1], pinned[2]
    parsed = _REFERENCE.fullmatch(name)
    if not parsed or (revision and parsed[2]) or (parsed[4] and MODEL_FILE.search(parsed[3] or "")):
        raise InvalidArgumentError(
            f"{text!r} is not of the form hf:owner/repo[/file or :quantisation][@revision], "
            "nor the URL of a model's page or file"
        )
    revision = unquote(revision or parsed[2] or "main")
    return Reference(parsed[1], revision, parsed[3] or "", parsed[4] or "")


def gguf_parts(name: str) -> list[str]:
    split = _SPLIT_GGUF.fullmatch(name)
    if not split:
        return [name]
    count = int(split[2])
    return [f"{split[1]}-{part:05}-of-{count:05}.gguf" for part in range(1, max(count, 1) + 1)]


def _without(names: list[str], unwanted: re.Pattern[str]) -> list[str]:
    """Unless that would leave none."""
    return [name for name in names if not unwanted.search(posixpath.basename(name))] or names


def choose_gguf(reference: Reference, folder: str, files: list[str]) -> str:
    """The first part of the one GGUF model in `folder` that has the reference's quantisation."""
    found = {
        gguf_parts(name)[0]
        for name in files
        if name.startswith(folder) and name.endswith(".gguf") and "mmproj" not in name
    }
    if not found:
        raise FileError(
            f"found no model in {reference.repository}/{folder}: it takes config.json, "
            "tokenizer.json and safetensors weights, or a GGUF file, named as "
            "hf:owner/repo/file.gguf"
        )
    models = _without(sorted(found), _COMPANION)

    def listed(names: list[str]) -> str:
        return "; name one:" + "".join(f"\n  hf:{reference.repository}/{name}" for name in names)

    if tag := reference.quantisation:
        tagged = [name for name in models if re.search(rf"(^|[-._/]){tag}[-./]", name, re.I)]
        if not tagged:
            raise FileError(f"{reference.repository} has no {tag} model{listed(models)}")
        # UD-Q4_K_M is another quantisation than Q4_K_M, and a repository may have both.
        models = _without(tagged, re.compile(f"UD-{tag}", re.I))
    if len(models) > 1:
        raise InvalidArgumentError(f"{reference.repository} has several models{listed(models)}")
    return models[0]
