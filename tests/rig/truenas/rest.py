"""REST v2.0: a request as a method call, and its outcome as a status and a body."""
import base64
import json
from urllib.parse import parse_qsl, unquote, urlsplit

from .schema import REQUIRED, Invalid, NoMatch, NoMethod, Query, Refused

WORDS = {"true": True, "false": False, "null": None}
OPERATORS = {"eq": "=", "neq": "!=", "gt": ">", "lt": "<", "gte": ">=", "lte": "<=", "regex": "~"}


def convert(text):
    return int(text) if text.isdigit() else WORDS.get(text.lower(), text)


def query_params(nas, query):
    filters, options = [], {}
    for key, text in parse_qsl(query, keep_blank_values=True):
        if key in ("limit", "offset", "count"):
            options[key] = convert(text)
        elif key.startswith("extra.") and not nas.core:  # CORE takes it for a filter, which matches nothing.
            options.setdefault("extra", {})[key.removeprefix("extra.")] = convert(text)
        else:
            field, _, operator = key.partition("__")
            filters.append([field, OPERATORS.get(operator, operator or "="), convert(text)])
    return [filters, options]


def query_body(body, filters_key, options_key):
    data = json.loads(body or "{}")
    if not isinstance(data, dict) or data.keys() - {filters_key, options_key}:
        raise ValueError("The following attributes are not expected")
    return [data.get(filters_key, []), data.get(options_key, {})]


def body_params(arguments, body):
    if not body:
        return []
    data = json.loads(body)
    if len(arguments) <= 1:
        return [data]
    if not isinstance(data, dict) or data.keys() - arguments.keys():
        raise ValueError("Endpoint accepts multiple params, object/dict expected.")
    if any(field.default is REQUIRED and name not in data for name, field in arguments.items()):
        raise ValueError("attribute expected.")
    return [data[name] for name in arguments if name in data]


def route(nas, verb, url, body):
    url = urlsplit(url)
    path, _, item = url.path.removeprefix("/api/v2.0/").rstrip("/").partition("/id/")
    service = path.replace("/", ".")
    actions = {"GET": "query", **({"PUT": "update", "DELETE": "delete"} if item else {"POST": "create"})}
    names = [f"{service}.{actions.get(verb)}"]
    if not item:
        by_post = service == "iscsi.global.sessions" and nas.version >= (25, 4)
        by_post |= service.endswith((".clone", ".run_onetime"))
        names += [f"{service}.config", service] if verb == ("POST" if by_post else "GET") else []
    name = next((name for name in names if name in nas.methods), None)
    if not name or "/" in item:
        raise NoMethod
    method = nas.methods[name]
    if isinstance(method, Query) and item:
        return name, [[["id", "=", convert(unquote(item))]], {"get": True}]
    if isinstance(method, Query) and verb == "POST":
        return name, query_body(body, "query_filters", "query_options")
    if isinstance(method, Query) and url.query:
        return name, query_params(nas, url.query)
    if isinstance(method, Query):
        return name, query_body(body, "query-filters", "query-options")
    if item:
        return name, [convert(unquote(item)), *body_params(dict(list(method.arguments.items())[1:]), body)]
    return name, body_params(method.arguments, body)


def authenticated(nas, header):
    scheme, _, value = header.partition(" ")
    if scheme == "Basic":
        return base64.b64decode(value).decode() == f"{nas.username}:{nas.password}"
    return scheme == "Bearer" and value == nas.api_key and not nas.key_revoked


def answer(nas, verb, url, authorization, body):
    try:
        name, params = route(nas, verb, url, body)
        if not authenticated(nas, authorization):
            return 401, b"401: Unauthorized"
        if name in nas.denied or (nas.version >= (25, 4) and not nas.full_admin):
            return 403, b"403: Forbidden"
        return 200, nas.serve("rest", name, params)
    except NoMethod:
        return 404, b"404: Not Found"
    except NoMatch:
        return 404, {"message": ""}
    except Invalid as error:
        return 422, {error.attribute or "null": [{"message": error.message, "errno": error.number}]}
    except Refused as error:
        return 422, {"message": error.message, "errno": error.number}
    except ValueError as error:
        return 400, {"message": str(error)}
