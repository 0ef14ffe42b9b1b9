"""The REST API over a Cloud: tokens, the rate limit, routes, checks of input, and paging.

It is stricter than the real one in refusing members and query parameters that it does not know.
"""
import json
import math
import re
import time
from urllib.parse import parse_qs, urlsplit

from ..faults import Reply
from .cloud import LOCATIONS, Refusal, invalid

TIME = "2026-01-30T23:55:00+00:00"
WORD = r"[a-zA-Z0-9]([-\w.]{0,%d}[a-zA-Z0-9])?"
NAME = re.compile(WORD % 62, re.ASCII)
LABEL_KEY = re.compile(f"(?!hetzner\\.cloud/)({WORD % 251}/)?{WORD % 61}", re.ASCII)
LABEL_VALUE = re.compile(f"({WORD % 61})?", re.ASCII)
PAGING = "page", "per_page", "sort"


def error_reply(status, code, message="refused"):
    return Reply(status, {"error": Refusal(status, code, message).error})


def check_members(body, required, optional=None):
    """Both map a member's name to its type."""
    types = {**required, **(optional or {})}
    for name in required.keys() - body.keys():
        raise invalid(name, "Missing data for required field.")
    for name, value in body.items():
        if type(value) is not types.get(name):
            raise invalid(name, "Not a valid value." if name in types else "Unknown field.")
    if not 10 <= body.get("size", 10) <= 10240:
        raise invalid("size", "Must be between 10 and 10240.")


def show_location(name):
    return {"id": LOCATIONS.index(name) + 1, "name": name, "description": name.upper(), "country": "DE",
            "city": name.title(), "latitude": 50.0, "longitude": 12.0, "network_zone": "eu-central"}


def show_volume(volume):
    return {"id": volume.id, "name": volume.name, "size": volume.size, "server": volume.server,
            "status": volume.status, "location": show_location(volume.location), "format": None,
            "linux_device": f"/dev/disk/by-id/scsi-0HC_Volume_{volume.id}", "labels": dict(volume.labels),
            "protection": {"delete": volume.protected}, "created": TIME}


def show_action(action):
    ended = action.status != "running"
    resources = {"volume": action.volume.id, "server": action.server}
    return {"id": action.id, "command": action.command, "status": action.status, "progress": 100 * ended,
            "started": TIME, "finished": TIME if ended else None, "error": action.error if ended else None,
            "resources": [{"id": number, "type": kind} for kind, number in resources.items() if number]}


def listing(kind, items, query):
    """One page of the items that pass the query's filters."""
    for key in query.keys() - PAGING:
        items = [item for item in items if item[key] in query[key]]
    try:
        page, size = int(query.get("page", [1])[0]), min(int(query.get("per_page", [25])[0]), 50)
    except ValueError:
        raise invalid("page", "Not a valid integer.") from None
    if page < 1 or size < 1 or query.get("sort", ["id"]) not in (["id"], ["id:asc"], ["id:desc"]):
        raise invalid("page", "Not a valid page or order.")
    items.sort(key=lambda item: item["id"], reverse=query.get("sort") not in (["id"], ["id:asc"]))
    last = max(math.ceil(len(items) / size), 1)
    return Reply(200, {kind: items[(page - 1) * size:page * size], "meta": {"pagination": {
        "page": page, "per_page": size, "previous_page": page - 1 or None,
        "next_page": page + 1 if page < last else None, "last_page": last, "total_entries": len(items)}}})


class Api:
    """`budget` requests are left, of `limit`, and `refill` come back each second. `refusals` has codes."""

    def __init__(self, cloud, token):
        self.cloud, self.token, self.read_only = cloud, token, False
        self.limit = self.budget = 3600
        self.refill, self._filled = 1, time.monotonic()
        self.refusals = []
        self.routes = [  # With the query parameters that each takes.
            ("GET /volumes", self.list_volumes, "name", "status", *PAGING),
            ("POST /volumes", self.create),
            ("GET /volumes/ID", self.get_volume),
            ("DELETE /volumes/ID", self.delete),
            ("GET /volumes/ID/actions", self.list_actions, "status", *PAGING),
            ("POST /volumes/ID/actions/attach", self.attach),
            ("POST /volumes/ID/actions/detach", self.detach),
            ("POST /volumes/ID/actions/resize", self.resize),
            ("GET /actions/ID", self.get_action),
            ("GET /servers", self.list_servers, "name", *PAGING),
            ("GET /servers/ID", self.get_server),
        ]

    def answer(self, request):
        with self.cloud.lock:
            try:
                self._admit(request)
                reply = self._route(request)
            except Refusal as refusal:
                self.refusals.append(refusal.error["code"])
                reply = Reply(refusal.status, {"error": refusal.error})
            full = time.time() + (self.limit - self.budget) / (self.refill or 1)
            return reply._replace(headers={"RateLimit-Limit": self.limit, "RateLimit-Reset": int(full),
                                           "RateLimit-Remaining": int(self.budget)})

    def _admit(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise Refusal(401, "unauthorized", "unable to authenticate")
        now = time.monotonic()
        self.budget, self._filled = min(self.budget + (now - self._filled) * self.refill, self.limit), now
        if self.budget < 1:
            raise Refusal(429, "rate_limit_exceeded", f"limit of {self.limit} requests per hour reached")
        self.budget -= 1
        if self.read_only and request.method != "GET":
            raise Refusal(403, "token_readonly", "the token is only allowed to perform GET requests")

    def _route(self, request):
        url = urlsplit(request.path)
        query = parse_qs(url.query, keep_blank_values=True)
        for route, handler, *known in self.routes:
            pattern = route.replace(" ", " /v1").replace("ID", r"(\d+)")
            if match := re.fullmatch(pattern, f"{request.method} {url.path}"):
                for name in query.keys() - known:
                    raise invalid(name, "Unknown parameter.")
                return handler(self._body(request) if request.method == "POST" else query, *match.groups())
        raise Refusal(404, "not_found", "not found")

    @staticmethod
    def _body(request):
        if not request.body:
            return {}
        try:
            body = json.loads(request.body)
        except ValueError:
            body = None
        if not isinstance(body, dict) or request.headers.get("Content-Type") != "application/json":
            raise Refusal(400, "json_error", "A valid JSON document is required.")
        return body

    def list_volumes(self, query):
        return listing("volumes", list(map(show_volume, self.cloud.volumes.values())), query)

    def get_volume(self, _, number):
        return Reply(200, {"volume": show_volume(self.cloud.find("volume", number))})

    def create(self, body):
        check_members(body, {"name": str, "size": int, "location": str}, {"labels": dict})
        labels = body.get("labels", {})
        if not NAME.fullmatch(body["name"]):
            raise invalid("name", "Not a valid name.")
        if body["location"] not in LOCATIONS:
            raise invalid("location", "Location not found.")
        if not all(LABEL_KEY.fullmatch(key) and isinstance(value, str) and LABEL_VALUE.fullmatch(value)
                   for key, value in labels.items()):
            raise invalid("labels", "Not valid labels.")
        action = self.cloud.create(body["name"], body["size"], body["location"], labels)
        return Reply(201, {"volume": show_volume(action.volume), "action": show_action(action),
                           "next_actions": []})

    def delete(self, _, number):
        self.cloud.delete(self.cloud.find("volume", number))
        return Reply(204)

    def attach(self, body, number):
        check_members(body, {"server": int}, {"automount": bool})
        volume, server = self.cloud.find("volume", number), self.cloud.find("server", body["server"])
        return Reply(201, {"action": show_action(self.cloud.attach(volume, server))})

    def detach(self, body, number):
        check_members(body, {})
        return Reply(201, {"action": show_action(self.cloud.detach(self.cloud.find("volume", number)))})

    def resize(self, body, number):
        check_members(body, {"size": int})
        action = self.cloud.resize(self.cloud.find("volume", number), body["size"])
        return Reply(201, {"action": show_action(action)})

    def list_actions(self, query, number):
        volume = self.cloud.find("volume", number)
        return listing("actions", [show_action(action) for action in self.cloud.actions.values()
                                   if action.volume is volume], query)

    def get_action(self, _, number):
        action = self.cloud.find("action", number)
        action.polls += 1
        if action.polls == self.cloud.polls:
            action.due.set()
            self.cloud.lock.release()  # The action needs it to end.
            action.ended.wait()
            self.cloud.lock.acquire()
        return Reply(200, {"action": show_action(action)})

    def show_server(self, server):
        return {"id": server.id, "name": server.name, "status": "running", "created": TIME, "labels": {},
                "locked": self.cloud.is_locked(server), "location": show_location(server.location),
                "volumes": self.cloud.attached_to(server), "protection": {"delete": False, "rebuild": False}}

    def list_servers(self, query):
        return listing("servers", list(map(self.show_server, self.cloud.servers.values())), query)

    def get_server(self, _, number):
        return Reply(200, {"server": self.show_server(self.cloud.find("server", number))})
