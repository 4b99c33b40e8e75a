"""Tells from a request's verb whether it only reads. Many APIs use POST for a read."""

from __future__ import annotations

import re

from .messages import Request

READING_METHODS = {"GET", "HEAD", "OPTIONS", "CONNECT", "PROPFIND", "QUERY"}
READING_VERBS = {
    *("get", "mget", "list", "search", "msearch", "query", "info", "describe", "lookup", "find", "fetch", "read"),
    *("retrieve", "count", "scan", "scroll", "download", "exists"),
    *("token", "login", "authenticate", "assume", "decrypt"),
}
INFERENCE = {
    *("completions", "embed", "embeddings", "generate", "predict", "infer", "inference", "invoke", "invocations"),
    *("converse", "rerank", "classify", "moderations", "tokenize", "detokenize", "transcriptions"),
}
# A model's input may be an image or a sound.
TAKING_A_FILE = {"predict", "infer", "invoke", "invocations", "transcriptions"}
# These also post to a chat room or a leaderboard, so they count only with a model's prompt.
WITH_A_PROMPT = {"chat", "messages", "responses", "score"}
# One of these outweighs an asking word, as in get_or_create.
CHANGING = {
    *("create", "add", "put", "set", "post", "send", "log", "write", "save", "store", "upload", "insert", "upsert"),
    *("update", "edit", "patch", "delete", "remove", "revoke", "reset", "register", "commit", "push", "mark"),
    *("modify", "replace", "import"),
}


def is_read(request: Request) -> bool:
    if request.method == "PUT":  # The one PUT that only reads is for a token of EC2's metadata service.
        return request.path == "/latest/api/token" and "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
    if request.method != "POST":
        return request.method in READING_METHODS
    if is_graphql(request):
        return is_graphql_read(request.fields["query"])
    if re.search(rb'"query"\s*:\s*"(\s|\\n)*mutation\b', request.start()):  # In a batch, or too long to parse.
        return False
    if request.path.endswith("/objects/batch"):  # Git LFS
        return request.fields.get("operation") == "download"
    if request.header("content-type") == "application/x-git-upload-pack-request":
        return True
    # AWS names the action in a header or a form. Others end the path with it, maybe after a dot or a colon.
    action = request.header("x-amz-target") or ("Version" in request.fields and request.fields.get("Action"))
    *before, last = [action] if action else request.segments or [""]
    said = words(re.split("[.:]", last)[-1])
    # After a changing verb comes a name, as in /upload/search.
    if said & CHANGING or CHANGING.intersection(before):
        return False
    if _carries_a_file(request):
        return last in TAKING_A_FILE
    if said and said <= WITH_A_PROMPT:
        return bool(re.search(rb'"(model|role)"\s*:', request.start()))
    return bool(said & (READING_VERBS | INFERENCE))


def words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _carries_a_file(request: Request) -> bool:
    """Then the end of the path is likely the file's name."""
    if "content-type" not in request.headers:
        return request.start(1) not in (b"", b"{")
    return not re.search("json|form-urlencoded|xml|proto", request.header("content-type"))


def is_graphql(request: Request) -> bool:
    query = request.fields.get("query")
    return isinstance(query, str) and bool(re.match(r"\s*(\{|(query|mutation|fragment)\b[^{]*\{)", bare_graphql(query)))


def is_graphql_read(document: str) -> bool:
    return not re.search(r"(^|\})[\s,]*mutation\b", bare_graphql(document))


def bare_graphql(document: str) -> str:
    """Without strings and comments, which can hold any word."""
    return re.sub(r'"""[\s\S]*?"""|"(?:\\.|[^"\\])*"|#.*', "", document)
